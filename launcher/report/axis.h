#pragma once

#include <string>
#include <vector>

namespace halay::report {

/// A chart's axis. Its range is widened so that it starts and ends at round numbers.
class Axis {
 public:
  static constexpr double kUsuallyWide = 50;

  struct Tick {
    double value;
    std::string label;
  };

  /// The ticks are at least `least_gap` apart.
  static Axis linear(double least, double most, double least_gap = 0);
  /// `least` must be above 0.
  static Axis logarithmic(double least, double most);
  /// The axis is logarithmic if the values are positive, and `most` is over `wide` times `least`.
  static Axis fitted(double least, double most, double wide = kUsuallyWide);
  /// The values are seconds from 0, and the labels are in seconds, minutes or hours.
  static Axis durations(double most);
  /// The values 0, 1, 2 and so on stand for the labels.
  static Axis categories(const std::vector<std::string>& labels);

  bool is_logarithmic() const { return is_logarithmic_; }
  bool contains(double value) const;
  /// Maps `value` to a position from 0 at the first tick to 1 at the last, clamping if needed.
  double place(double value) const;
  const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  bool is_logarithmic_ = false;
  std::vector<Tick> ticks_;
};

}  // namespace halay::report
