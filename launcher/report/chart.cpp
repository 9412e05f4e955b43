#include "launcher/report/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "launcher/report/plot.h"

namespace halay::report {
namespace {

constexpr std::size_t kMostDots = 60;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Extent {
  double least = kInfinity;
  double most = -kInfinity;

  bool empty() const { return least > most; }
  void add(const Extent& other) {
    *this = {std::min(least, other.least), std::max(most, other.most)};
  }
};

Extent extent_of(const Curve& curve) {
  Extent extent;
  for (const Curve::Point& point : curve.points()) extent.add({point.least, point.most});
  return extent;
}

/// Returns the values that the y axis must show.
Extent extent_of(const Chart& chart) {
  // A run may have diverged before its first record, and then lies far above all of another.
  constexpr double kFarAbove = 1e6;
  const bool is_like_loss = chart.scale == Chart::Scale::kLogarithmicIfWide;
  double lowest_top = kInfinity;
  for (const Chart::Line& line : chart.lines) {
    if (const Extent own = extent_of(*line.curve); own.most > 0)
      lowest_top = std::min(lowest_top, own.most);
  }
  Extent all;
  Extent usual;
  for (const Chart::Line& line : chart.lines) {
    const Extent own = extent_of(*line.curve);
    all.add(own);
    const bool is_far_above = is_like_loss && own.least > kFarAbove * lowest_top;
    if (!line.is_outlier && !is_far_above) usual.add(own);
  }
  if (usual.empty()) return all;
  return {is_like_loss && all.least > 0 ? all.least : usual.least, usual.most};
}

std::vector<Curve::Point> points_along(const Curve& curve, Along along) {
  std::vector<Curve::Point> points = curve.points();
  std::erase_if(points, [&](const Curve::Point& point) { return std::isnan(point.at(along)); });
  return points;
}

Html draw_line(const Plot& plot, const Chart::Line& line, Along along) {
  const std::vector<Curve::Point> points = points_along(*line.curve, along);
  const auto shows = [&](std::size_t index) {
    return index < points.size() && plot.shows(points[index].mean);
  };
  Html means;
  std::vector<const Curve::Point*> drawn;
  Html dots;
  for (std::size_t index = 0; index < points.size(); ++index) {
    // A line ends where it has left the chart.
    if (!shows(index - 1) && !shows(index) && !shows(index + 1)) continue;
    const Curve::Point& point = *drawn.emplace_back(&points[index]);
    means.add("{:.1f},{:.1f} ", plot.x(point.at(along)), plot.y(point.mean));
    if (!shows(index) || points.size() > (line.dotted ? kMostDots : 1)) continue;
    dots.add(
        "<circle cx='{:.1f}' cy='{:.1f}' r='3.5'><title>{}, step {:.0f}: {:.6g}</title></circle>",
        plot.x(point.at(along)), plot.y(point.mean), line.name, point.at(Along::kSteps),
        point.mean);
  }
  if (drawn.empty()) return {};
  Html band;
  if (std::ranges::any_of(drawn, [](const Curve::Point* point) { return point->count > 1; })) {
    for (const Curve::Point* point : drawn)
      band.add("{:.1f},{:.1f} ", plot.x(point->at(along)), plot.y(point->most));
    std::ranges::reverse(drawn);
    for (const Curve::Point* point : drawn)
      band.add("{:.1f},{:.1f} ", plot.x(point->at(along)), plot.y(point->least));
  }
  return Html().add(
      "<g class='{} {}'><title>{}</title><polygon points='{}'/><polyline points='{}'/>{}</g>\n",
      line.dotted ? "test" : "train", line.colour, line.name, band, means, dots);
}

Html draw_along(const Chart& chart, const Axis& up, Along along, const std::string& name) {
  double last = -1;
  for (const Chart::Line& line : chart.lines) {
    for (const Curve::Point& point : points_along(*line.curve, along))
      last = std::max(last, point.at(along));
  }
  if (last < 0) return Html().add("<p class='by-{0}'>These records do not give the {0}.</p>", name);
  const Plot plot(along == Along::kSeconds ? Axis::durations(last) : Axis::linear(0, last, 1), up);
  Html drawing;
  for (const auto& [place, colour] : chart.marks) {
    const double at = Curve::Point{place}.at(along);
    if (std::isnan(at)) continue;
    drawing.add(
        "<path class='mark {}' d='M{:.1f} {}V{}'><title>launched again after step "
        "{:.0f}</title></path>",
        colour, plot.x(at), Plot::kTop, Plot::kBottom, place[0]);
  }
  for (const Chart::Line& line : chart.lines) drawing.add("{}", draw_line(plot, line, along));
  return plot.svg("by-" + name, chart.title + " by " + name, drawing);
}

}  // namespace

Html draw(const Chart& chart) {
  const Extent extent = extent_of(chart);
  if (extent.empty()) return {};
  const bool fitted = chart.scale == Chart::Scale::kFitted && extent.least < extent.most;
  Axis up = Axis::fitted(extent.least, extent.most, chart.wide);
  if (chart.scale != Chart::Scale::kLogarithmicIfWide || !up.is_logarithmic())
    up = Axis::linear(fitted ? extent.least : std::min(extent.least, 0.0), extent.most);
  const bool is_cut_off = std::ranges::any_of(chart.lines, [&](const Chart::Line& line) {
    const Extent own = extent_of(*line.curve);
    return !own.empty() && (!up.contains(own.least) || !up.contains(own.most));
  });
  return figure(chart.title, up, is_cut_off,
                Html().add("{}{}{}", draw_along(chart, up, Along::kSteps, "step"),
                           draw_along(chart, up, Along::kSamples, "samples"),
                           draw_along(chart, up, Along::kSeconds, "time")));
}

}  // namespace halay::report
