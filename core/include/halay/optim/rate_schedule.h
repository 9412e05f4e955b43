#pragma once

#include <cstdint>

namespace halay {

/// The learning rate as a function of the step.
struct RateSchedule {
  enum class Decay : std::uint8_t {
    kConstant,
    /// The rate falls to a tenth after half of the steps, and a hundredth after three quarters.
    kStep,
    /// The rate follows half a cosine from the warm-up's end, to `minimum` just past the last step.
    kCosine,
  };

  /// If this is 0, a Trainer takes the optimizer's rate.
  double peak = 0;
  /// Step s of the warm-up takes s / warmup_steps of the rate.
  std::int64_t warmup_steps = 0;
  Decay decay = Decay::kConstant;
  /// The steps that the decay spans. If this is 0, a Trainer takes the length of the run.
  std::int64_t total_steps = 0;
  /// The rate at which the cosine ends.
  double minimum = 0;

  /// Steps count from 1.
  double at(std::int64_t step) const;
};

}  // namespace halay
