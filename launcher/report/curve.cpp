#include "launcher/report/curve.h"

#include <algorithm>
#include <utility>

#include "core/base/median.h"

namespace halay::report {
namespace {

void merge(std::map<std::int64_t, Curve::Point>& points, std::int64_t key,
           const Curve::Point& more) {
  const auto [place, is_new] = points.try_emplace(key, more);
  if (is_new) return;
  Curve::Point& point = place->second;
  point.count += more.count;
  const double weight = more.count / point.count;
  point.step += weight * (more.step - point.step);
  point.mean += weight * (more.mean - point.mean);
  point.least = std::min(point.least, more.least);
  point.most = std::max(point.most, more.most);
}

}  // namespace

void Curve::add(std::int64_t step, double value) {
  merge(points_, step / width_, {static_cast<double>(step), value, value, value, 1});
  while (points_.size() > kMostPoints) {
    width_ *= 2;
    for (const auto& [key, point] : std::exchange(points_, {})) merge(points_, key / 2, point);
  }
}

std::vector<Curve::Point> Curve::points() const {
  std::vector<Point> all;
  for (const auto& [key, point] : points_) all.push_back(point);
  return all;
}

double Curve::median() const {
  std::vector<double> means;
  for (const auto& [key, point] : points_) means.push_back(point.mean);
  return halay::median(std::move(means));
}

}  // namespace halay::report
