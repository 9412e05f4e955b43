#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace halay::report {

/// A value by step, in bounded memory: neighbouring steps merge, and keep their extremes.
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

  /// `step` is not negative.
  void add(std::int64_t step, double value);

  bool empty() const { return points_.empty(); }
  /// By rising step.
  std::vector<Point> points() const;
  /// Of the points' means. Not for an empty curve.
  double median() const;

 private:
  /// By step / `width_`.
  std::map<std::int64_t, Point> points_;
  std::int64_t width_ = 1;
};

}  // namespace halay::report
