#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace halay::report {

/// A series of values over training steps. To bound its memory, neighbouring steps are merged into
/// points that keep their mean, minimum and maximum.
class Curve {
 public:
  static constexpr std::size_t kMostPoints = 400;

  struct Point {
    double step = 0;
    double mean = 0;
    double least = 0;
    double most = 0;
    double count = 0;
  };

  /// `step` must not be negative.
  void add(std::int64_t step, double value);

  bool empty() const { return points_.empty(); }
  /// Returns the points in order of step.
  std::vector<Point> points() const;
  /// Returns the median of the points' means. The curve must not be empty.
  double median() const;

 private:
  /// Each point covers `width_` steps, and its key is step / `width_`.
  std::map<std::int64_t, Point> points_;
  std::int64_t width_ = 1;
};

}  // namespace halay::report
