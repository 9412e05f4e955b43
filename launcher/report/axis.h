#pragma once

#include <string>
#include <vector>

namespace halay::report {

/// A range of values, widened to round numbers.
class Axis {
 public:
  struct Tick {
    double value;
    std::string label;
  };

  /// Its ticks are at least `least_gap` apart.
  static Axis linear(double least, double most, double least_gap = 0);
  /// `least` is above 0.
  static Axis logarithmic(double least, double most);

  /// From 0 at the first tick to 1 at the last. Values beyond them are put there.
  double place(double value) const;
  const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  bool is_logarithmic_ = false;
  std::vector<Tick> ticks_;
};

}  // namespace halay::report
