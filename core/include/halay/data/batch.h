#pragma once

#include <vector>

#include "halay/base/range.h"
#include "halay/base/shape.h"
#include "halay/device/buffer.h"

namespace halay {

/// Internal. A rank's part in one pass over a global batch.
struct PassShare {
  /// Within the rank's share.
  Range rows;
  /// The place of the first of them in the global batch.
  std::int64_t first_sample = 0;
};

/// One rank's share of a global batch, in a device's memory. It may be empty.
struct Batch {
  /// float32, one sample after another.
  BufferView inputs;
  /// int32, each at least 0 and below `classes`; or float32 numbers, if that is 0.
  BufferView labels;
  Shape sample_shape;
  std::int64_t classes = 0;
  /// Counts from 1, across epochs.
  std::int64_t step = 1;
  /// The place of this share's first sample in the global batch.
  std::int64_t first_sample = 0;
  std::int64_t global_samples = 0;
  /// Internal. If empty, the share is one run of the global batch, which the model cuts into
  /// passes.
  std::vector<PassShare> passes;

  std::int64_t samples() const { return labels.elements; }
};

}  // namespace halay
