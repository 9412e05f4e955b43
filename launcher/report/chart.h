#pragma once

#include <string>
#include <vector>

#include "launcher/report/curve.h"
#include "launcher/report/html.h"

namespace halay::report {

/// Curves by step.
struct Chart {
  enum class Scale : std::uint8_t { kFitted, kFromZero, kLogarithmicIfWide };

  struct Line {
    const Curve* curve;
    /// The style class that colours it.
    std::string colour;
    std::string name;
    /// Evaluations are dots; training is a line in a band of its extremes.
    bool dotted = false;
  };
  /// A step after which a run was launched again.
  struct Mark {
    std::int64_t step;
    std::string colour;
  };

  std::string title;
  Scale scale = Scale::kFitted;
  std::vector<Line> lines;
  std::vector<Mark> marks;
};

/// A figure with an SVG drawing. Empty if all the curves are.
Html draw(const Chart& chart);

}  // namespace halay::report
