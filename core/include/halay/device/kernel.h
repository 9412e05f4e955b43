#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "halay/device/ops.h"

namespace halay {

/// The values that may differ between two launches of one kernel.
struct Frame {
  /// The tensors' addresses on the device, indexed by `Operand::slot`.
  std::span<std::byte* const> slots;
  std::uint64_t seed = 0;
  /// Steps count from 1.
  std::int64_t step = 1;
  /// The position of row 0 in the global batch.
  std::int64_t first_sample = 0;
  /// Multiplies the loss's gradient. It is usually one over the global batch's count of targets.
  float loss_scale = 1;
  double learning_rate = 0;
  /// Multiplies batch norm's statistics. It is usually one over the global batch's samples.
  float sample_scale = 1;
  /// The position of a sequence's step 0. While decoding, it counts the tokens in the cache.
  std::int64_t position = 0;

  /// Returns null for an operand that is left out.
  template <class T = float>
  T* at(const ops::Operand& operand) const {
    return operand.present() ? reinterpret_cast<T*>(slots[operand.slot]) : nullptr;
  }
};

/// An op that is compiled for one device. A call queues it for compute, and allocates no tensor.
using Kernel = std::function<void(const Frame&)>;

}  // namespace halay
