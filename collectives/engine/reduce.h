#pragma once

#include <span>

#include "halay/comm/collective.h"

namespace halay::collectives {

struct Reduction {
  DataType type = DataType::kFloat32;
  /// kAverage only sums.
  ReduceOp op = ReduceOp::kSum;
  /// The result is divided by this.
  int divisor = 1;

  /// Combines `sources` from first to last, element by element, and writes each of `targets`,
  /// which may be among them. Two sources give the same bits in either order.
  void apply(std::span<const std::byte* const> sources, std::span<std::byte* const> targets,
             std::int64_t elements) const;

  /// target = op(target, source).
  void into(std::byte* target, const std::byte* source, std::int64_t elements) const {
    apply(std::array<const std::byte*, 2>{target, source}, {&target, 1}, elements);
  }
};

}  // namespace halay::collectives
