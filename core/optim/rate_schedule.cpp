#include "halay/optim/rate_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace halay {

double RateSchedule::at(std::int64_t step) const {
  const auto ratio = [](std::int64_t part, std::int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  double rate = peak;
  if (step < warmup_steps) rate *= ratio(step, warmup_steps);
  if (decay == Decay::kStep) {
    const double done = ratio(step - 1, total_steps);
    if (done >= 0.5) rate /= done >= 0.75 ? 100 : 10;
  }
  if (decay == Decay::kCosine && step > warmup_steps) {
    const double done = ratio(step - 1 - warmup_steps, total_steps - warmup_steps);
    // A callback may have lowered the peak, and the cosine must never rise.
    const double end = std::min(minimum, peak);
    rate = end + (peak - end) * ((1 + std::cos(std::numbers::pi * done)) / 2);
  }
  return rate;
}

}  // namespace halay
