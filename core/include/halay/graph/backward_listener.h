#pragma once

#include "halay/device/buffer.h"

namespace halay {

/// Internal. Hears about a training pass, on the thread that runs it.
class BackwardListener {
 public:
  virtual ~BackwardListener() = default;
  /// The gradients and totals are about to be overwritten, for a share of a global batch.
  virtual void on_start(std::int64_t own_samples, std::int64_t global_samples) = 0;
  /// The work queued so far leaves the totals and the first `elements` gradients final.
  virtual void on_gradients_ready(std::int64_t elements) = 0;
  /// Later work needs `values` summed over all ranks.
  virtual void on_sum_start(BufferView values) = 0;
  /// The next work needs that sum.
  virtual void on_sum_finish() = 0;
};

}  // namespace halay
