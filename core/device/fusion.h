#pragma once

#include <optional>

#include "halay/device/kernel.h"

// Pairs of ops that can be one, which saves a pass over memory.
namespace halay::ops {

struct Fusion {
  Op op;
  /// What the first op gave to the second. The fused op does not write it.
  Operand between;
  Operand result;
};

std::optional<Fusion> fuse(const Op& first, const Op& second);

/// For a back end that has no kernel for a fused op: runs `plain`, which ignores the fusion, and
/// then the second op in place.
Kernel with_second_op(const Op& op, Kernel plain, const std::function<Kernel(const Op&)>& compile);

}  // namespace halay::ops
