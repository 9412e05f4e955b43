#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace halay::report {

/// What a chart's x axis can show.
enum class Along : std::uint8_t { kSteps, kSamples, kSeconds };

/// How far a run has come, by each of those. What is not known is NaN.
using Place = std::array<double, 3>;

/// A series of values over training steps. To bound its memory, neighbouring steps are merged into
/// points that keep their mean, minimum and maximum.
class Curve {
 public:
  static constexpr std::size_t kMostPoints = 400;

  struct Point {
    Place place{};
    double mean = 0;
    double least = 0;
    double most = 0;
    double count = 0;

    double at(Along along) const { return place.at(static_cast<std::size_t>(along)); }
  };

  /// The step must not be negative.
  void add(const Place& place, double value);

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
