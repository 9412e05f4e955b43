#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "halay/device/ops.h"

namespace halay {

/// All that may differ between two launches of one kernel.
struct Frame {
  /// Addresses on the device, by `Operand::slot`.
  std::span<std::byte* const> slots;
  std::uint64_t seed = 0;
  /// Counts from 1.
  std::int64_t step = 1;
  /// The place of row 0 in the global batch.
  std::int64_t first_sample = 0;
  float loss_scale = 1;
  double learning_rate = 0;

  /// Null for an operand that is left out.
  template <class T = float>
  T* at(const ops::Operand& operand) const {
    return operand.present() ? reinterpret_cast<T*>(slots[operand.slot]) : nullptr;
  }
};

/// An op made ready for one device. A call puts it on the compute queue and allocates no tensor.
using Kernel = std::function<void(const Frame&)>;

}  // namespace halay
