#pragma once

#include <cstdint>

#include "halay/device/buffer.h"

namespace halay {

/// The size of a batch, in the three measures that a Score has.
struct BatchCounts {
  std::int64_t samples = 0;
  std::int64_t targets = 0;
  double weight = 0;
};

/// The factors that turn a rank's sums into its contribution to a mean. See Frame.
struct GradientScales {
  float loss_scale = 1;
  float sample_scale = 1;

  /// Returns the scales that make the sum over all ranks the mean of the global batch, each
  /// multiplied by a factor.
  static GradientScales of_mean(const BatchCounts& global, float loss_factor = 1,
                                float sample_factor = 1) {
    return {global.targets > 0 ? loss_factor / static_cast<float>(global.weight) : 0,
            sample_factor / static_cast<float>(global.samples)};
  }
};

/// Is told how a training step proceeds, on the thread that runs it.
class BackwardListener {
 public:
  virtual ~BackwardListener() = default;

  /// Sums the counts of a batch with weights over all ranks. No rank knows that sum on its own.
  virtual BatchCounts sum_counts(const BatchCounts& own) = 0;

  /// Is called before the forward pass overwrites the gradients and the totals.
  virtual GradientScales on_start(const BatchCounts& own, const BatchCounts& global) = 0;

  /// Is called before each pass of the step.
  virtual void on_pass_start(bool is_last) = 0;

  /// Is called before a pass first writes to the gradient arena.
  virtual void on_gradient_arena_needed() = 0;

  /// After the work that is queued so far, this pass has finished the totals and the first
  /// `elements` gradients.
  virtual void on_gradients_ready(std::int64_t elements) = 0;

  /// Starts to sum `values` over all ranks.
  virtual void on_sum_start(BufferView values) = 0;

  /// Waits for that sum, which the next op needs.
  virtual void on_sum_finish() = 0;
};

}  // namespace halay
