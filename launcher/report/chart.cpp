#include "launcher/report/chart.h"

#include <algorithm>
#include <limits>

#include "launcher/report/axis.h"

namespace halay::report {
namespace {

constexpr double kWidth = 560;
constexpr double kHeight = 250;
constexpr double kLeft = 56;
constexpr double kRight = kWidth - 20;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 24;
constexpr std::size_t kMostDots = 60;

struct Extent {
  double last_step = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();
};

Extent extent_of(const Chart& chart) {
  Extent extent;
  for (const Chart::Line& line : chart.lines) {
    for (const Curve::Point& point : line.curve->points()) {
      extent = {std::max(extent.last_step, point.step), std::min(extent.least, point.least),
                std::max(extent.most, point.most)};
    }
  }
  return extent;
}

class Plot {
 public:
  Plot(Axis steps, Axis values) : steps_(std::move(steps)), values_(std::move(values)) {}

  Html grid() const {
    Html html;
    for (const auto& [value, label] : values_.ticks()) {
      html.add("<path class='grid' d='M{} {:.1f}H{}'/>", kLeft, y(value), kRight);
      html.add("<text x='{}' y='{:.1f}' text-anchor='end'>{}</text>", kLeft - 6, y(value) + 4,
               label);
    }
    for (const auto& [step, label] : steps_.ticks())
      html.add("<text x='{:.1f}' y='{}' text-anchor='middle'>{}</text>", x(step), kHeight - 6,
               label);
    return html;
  }

  Html mark(const Chart::RestartMark& mark) const {
    return Html().add(
        "<path class='mark {}' d='M{:.1f} {}V{}'><title>launched again after step "
        "{}</title></path>",
        mark.colour, x(static_cast<double>(mark.step)), kTop, kBottom, mark.step);
  }

  Html line(const Chart::Line& line) const {
    const std::vector<Curve::Point> points = line.curve->points();
    Html means;
    Html band;
    Html dots;
    for (const Curve::Point& point : points) {
      means.add("{:.1f},{:.1f} ", x(point.step), y(point.mean));
      band.add("{:.1f},{:.1f} ", x(point.step), y(point.most));
      if (points.size() > (line.dotted ? kMostDots : 1)) continue;
      dots.add(
          "<circle cx='{:.1f}' cy='{:.1f}' r='3.5'><title>{}, step {:.0f}: {:.6g}</title></circle>",
          x(point.step), y(point.mean), line.name, point.step, point.mean);
    }
    for (auto point = points.rbegin(); point != points.rend(); ++point)
      band.add("{:.1f},{:.1f} ", x(point->step), y(point->least));
    return Html().add(
        "<g class='{} {}'><title>{}</title><polygon points='{}'/><polyline points='{}'/>{}</g>\n",
        line.dotted ? "test" : "train", line.colour, line.name, band, means, dots);
  }

 private:
  double x(double step) const { return kLeft + steps_.place(step) * (kRight - kLeft); }
  double y(double value) const { return kBottom - values_.place(value) * (kBottom - kTop); }

  Axis steps_;
  Axis values_;
};

}  // namespace

Html draw(const Chart& chart) {
  const Extent extent = extent_of(chart);
  if (extent.least > extent.most) return {};
  const bool logarithmic = chart.scale == Chart::Scale::kLogarithmicIfWide && extent.least > 0 &&
                           extent.most > 50 * extent.least;
  const bool fitted = chart.scale == Chart::Scale::kFitted && extent.least < extent.most;
  const double least = fitted ? extent.least : std::min(extent.least, 0.0);
  const Plot plot(Axis::linear(0, extent.last_step, 1),
                  logarithmic ? Axis::logarithmic(extent.least, extent.most)
                              : Axis::linear(least, extent.most));

  Html drawing = plot.grid();
  for (const Chart::RestartMark& mark : chart.marks) drawing.add("{}", plot.mark(mark));
  for (const Chart::Line& line : chart.lines) {
    if (!line.curve->empty()) drawing.add("{}", plot.line(line));
  }
  return Html().add(
      "<figure><figcaption>{0}{1}</figcaption>"
      "<svg viewBox='0 0 {2} {3}' role='img' aria-label='{0} by step'>\n{4}</svg></figure>\n",
      chart.title, logarithmic ? ", on a logarithmic scale" : "", kWidth, kHeight, drawing);
}

}  // namespace halay::report
