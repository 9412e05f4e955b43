#pragma once

#include "halay/device/buffer.h"

namespace halay {

/// Internal. Hears about a training pass, on the thread that runs it.
class BackwardListener {
 public:
  virtual ~BackwardListener() = default;
  /// The gradients and totals are about to be overwritten, for a global batch of this size.
  virtual void on_start(std::int64_t samples) = 0;
  /// The work queued so far leaves the totals and the first `elements` gradients final.
  virtual void on_gradients_ready(std::int64_t elements) = 0;
  /// Later work needs `values` summed over all ranks.
  virtual void on_exchange(BufferView values) = 0;
};

}  // namespace halay
