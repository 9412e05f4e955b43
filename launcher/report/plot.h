#pragma once

#include "launcher/report/axis.h"
#include "launcher/report/html.h"

namespace halay::report {

/// The frame of one chart, which maps values to SVG coordinates.
class Plot {
 public:
  static constexpr double kTop = 10;
  static constexpr double kBottom = 226;

  Plot(Axis across, Axis up) : across_(std::move(across)), up_(std::move(up)) {}

  double x(double value) const;
  double y(double value) const;
  bool shows(double value) const { return up_.contains(value); }

  /// Returns an <svg> of the CSS class `kind`, with the axes and then `drawing`.
  Html svg(const std::string& kind, const std::string& label, const Html& drawing) const;

 private:
  Axis across_;
  Axis up_;
};

/// The caption also says if `up` is logarithmic, and if values lie beyond it.
Html figure(const std::string& title, const Axis& up, bool is_cut_off, const Html& content);

}  // namespace halay::report
