#pragma once

#include <cstdint>

namespace halay {

/// The learning rate as a function of the step.
struct RateSchedule {
  enum class Decay : std::uint8_t {
    kConstant,
    /// A tenth after half of the steps, a hundredth after three quarters.
    kStep,
    /// Half a cosine from the end of the warm-up, reaching zero just past the last step.
    kCosine,
  };

  double peak = 0;
  /// Step s of the warm-up takes s / warmup_steps of the rate.
  std::int64_t warmup_steps = 0;
  Decay decay = Decay::kConstant;
  std::int64_t total_steps = 1;

  /// Steps count from 1.
  double at(std::int64_t step) const;
};

}  // namespace halay
