#include "launcher/report/axis.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace halay::report {
namespace {

constexpr double kGaps = 6;

std::string label_of(double value) {
  if (value >= 1e6 && value < 1e9) return fmt::format("{:g}M", value / 1e6);
  if (value >= 1e4 && value < 1e6) return fmt::format("{:g}k", value / 1e3);
  return fmt::format("{:g}", value + 0.0);  // Adding 0 turns -0 into 0.
}

/// Rounds `gap` up to 1, 2 or 5 times a power of ten.
double round_gap(double gap) {
  const double power = std::pow(10, std::floor(std::log10(gap)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= gap) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Axis Axis::linear(double least, double most, double least_gap) {
  const double size = std::max(std::abs(least), std::abs(most));
  // A constant curve still needs a range, wide enough for its six-digit labels to differ.
  const double span = std::max(most - least, size > 1e-150 ? size / 1e4 : 1);
  const double gap = round_gap(std::max(span / kGaps, least_gap));
  const auto first = static_cast<std::int64_t>(std::floor(least / gap + 1e-9));
  const auto last = std::max(static_cast<std::int64_t>(std::ceil(most / gap - 1e-9)), first + 1);
  Axis axis;
  for (std::int64_t index = first; index <= last; ++index) {
    const double value = static_cast<double>(index) * gap;
    axis.ticks_.push_back({value, label_of(value)});
  }
  return axis;
}

Axis Axis::logarithmic(double least, double most) {
  Axis axis = linear(std::log10(std::max(least, 1e-150)), std::log10(most), 1);
  axis.is_logarithmic_ = true;
  for (Tick& tick : axis.ticks_) {
    const double value = std::pow(10, tick.value);
    tick = {value, label_of(value)};
  }
  return axis;
}

Axis Axis::fitted(double least, double most, double wide) {
  return least > 0 && most > wide * least ? logarithmic(least, most) : linear(least, most);
}

Axis Axis::durations(double most) {
  const auto [seconds, unit] = most > 3 * 3600 ? std::pair(3600, "h")
                               : most > 3 * 60 ? std::pair(60, "min")
                                               : std::pair(1, "s");
  Axis axis = linear(0, most / seconds);
  for (Tick& tick : axis.ticks_)
    tick = {tick.value * seconds, fmt::format("{} {}", tick.label, unit)};
  return axis;
}

Axis Axis::categories(const std::vector<std::string>& labels) {
  Axis axis;
  axis.ticks_.push_back({-0.5, ""});
  for (const std::string& label : labels)
    axis.ticks_.push_back({static_cast<double>(axis.ticks_.size() - 1), label});
  axis.ticks_.push_back({static_cast<double>(labels.size()) - 0.5, ""});
  return axis;
}

bool Axis::contains(double value) const {
  // The ticks are rounded, and may fall a little short of the values that they were made for.
  const double margin =
      1e-6 * (is_logarithmic_ ? std::abs(value) : ticks_.back().value - ticks_.front().value);
  return value >= ticks_.front().value - margin && value <= ticks_.back().value + margin;
}

double Axis::place(double value) const {
  const auto scaled = [&](double x) { return is_logarithmic_ ? std::log10(x) : x; };
  const double first = ticks_.front().value;
  const double last = ticks_.back().value;
  return (scaled(std::clamp(value, first, last)) - scaled(first)) / (scaled(last) - scaled(first));
}

}  // namespace halay::report
