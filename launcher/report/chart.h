#pragma once

#include <string>
#include <vector>

#include "launcher/report/axis.h"
#include "launcher/report/curve.h"
#include "launcher/report/html.h"

namespace halay::report {

/// A line chart of curves over the course of training.
struct Chart {
  enum class Scale : std::uint8_t { kFitted, kFromZero, kLogarithmicIfWide };

  struct Line {
    const Curve* curve;
    /// The CSS class that gives the line its colour.
    std::string colour;
    std::string name;
    /// Evaluation curves are drawn with a dot at each point, and training curves without.
    bool dotted = false;
    /// The y axis is fitted to the other lines, if there are any.
    bool is_outlier = false;
  };
  /// A vertical line at a step after which a run was resumed or restarted.
  struct RestartMark {
    Place place;
    std::string colour;
  };

  std::string title;
  Scale scale = Scale::kFitted;
  std::vector<Line> lines;
  std::vector<RestartMark> marks;
  /// See Axis::fitted.
  double wide = Axis::kUsuallyWide;
};

/// Returns a <figure>, or empty HTML if all curves are empty. It has the chart by steps, by samples
/// and by time, of which the page shows one.
Html draw(const Chart& chart);

}  // namespace halay::report
