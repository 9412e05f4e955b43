#pragma once

#include <string>
#include <vector>

#include "launcher/report/curve.h"
#include "launcher/report/html.h"

namespace halay::report {

/// A line chart whose x axis is the training step.
struct Chart {
  enum class Scale : std::uint8_t { kFitted, kFromZero, kLogarithmicIfWide };

  struct Line {
    const Curve* curve;
    /// The CSS class that gives the line its colour.
    std::string colour;
    std::string name;
    /// Evaluation curves are drawn with a dot at each point, and training curves without.
    bool dotted = false;
  };
  /// A vertical line at a step after which a run was resumed or restarted.
  struct RestartMark {
    std::int64_t step;
    std::string colour;
  };

  std::string title;
  Scale scale = Scale::kFitted;
  std::vector<Line> lines;
  std::vector<RestartMark> marks;
};

/// Returns a <figure> with the chart as SVG, or empty HTML if all its curves are empty.
Html draw(const Chart& chart);

}  // namespace halay::report
