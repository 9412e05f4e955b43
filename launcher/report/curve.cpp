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
  for (std::size_t along = 0; along < point.place.size(); ++along)
    point.place[along] += weight * (more.place[along] - point.place[along]);
  point.mean += weight * (more.mean - point.mean);
  point.least = std::min(point.least, more.least);
  point.most = std::max(point.most, more.most);
}

}  // namespace

void Curve::add(const Place& place, double value) {
  merge(points_, static_cast<std::int64_t>(place[0]) / width_, {place, value, value, value, 1});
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
