#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "halay/base/clock.h"
#include "halay/base/range.h"
#include "halay/data/tensor_spec.h"
#include "halay/device/buffer.h"

namespace halay {

/// The rows of a rank's batch that belong to one accumulation pass.
struct PassShare {
  /// These count from the start of the rank's batch.
  Range rows;
  /// The position of the first of these rows in the global batch.
  std::int64_t first_sample = 0;
  /// If the global batch is cut into slices, this is the number of the pass's slice.
  std::int64_t slice = -1;
};

struct BatchTensor {
  TensorSpec spec;
  /// The samples lie one after another, in the device's memory.
  BufferView values;
};

/// One rank's share of a global batch. It may have no samples.
struct Batch {
  /// The inputs, the targets and the optional weights.
  std::vector<BatchTensor> tensors;
  /// Steps count from 1, across epochs.
  std::int64_t step = 1;
  /// The position of this share's first sample in the global batch.
  std::int64_t first_sample = 0;
  std::int64_t global_samples = 0;
  /// If this is empty, the share is a contiguous part of the global batch, and the model cuts it
  /// into passes.
  std::vector<PassShare> passes;
  /// The sum of the weight tensor, and the count of its values above 0. The host needs both, so it
  /// computes them while it reads the batch.
  double weight_sum = 0;
  std::int64_t nonzero_weights = 0;

  std::int64_t samples() const {
    return tensors.empty() ? 0 : tensors[0].values.elements / element_count(tensors[0].spec.shape);
  }

  /// Returns null if the batch has no tensor of this name.
  const BatchTensor* find(std::string_view name) const {
    for (const BatchTensor& tensor : tensors) {
      if (tensor.spec.name == name) return &tensor;
    }
    return nullptr;
  }
};

/// Gives a Trainer its batches. A step's batch depends only on the step's number, which is how a
/// run resumes on any rank count.
class BatchSource {
 public:
  virtual ~BatchSource() = default;

  virtual std::int64_t steps_per_epoch() const = 0;

  /// Makes `next` give the batches of these steps.
  virtual void seek(Range steps) = 0;

  /// Returns null after the last of those steps. A batch is valid until the next call.
  virtual const Batch* next() = 0;

  /// Describes the data and its order, in the same words on every rank and for every rank count. A
  /// resume is refused if the description has changed.
  virtual std::string description() const = 0;

  /// Returns how long calls of `next` have waited for data so far.
  virtual Seconds waited() const { return {}; }
};

}  // namespace halay
