#pragma once

#include <span>

#include "halay/comm/collective.h"

namespace halay::collectives {

struct Reduction {
  DataType type = DataType::kFloat32;
  /// kAverage is treated as kSum; `divisor` does the division.
  ReduceOp op = ReduceOp::kSum;
  /// The result is divided by this.
  int divisor = 1;

  /// Combines `sources` elementwise, from first to last, and writes the result to each of
  /// `targets`. A target may also be a source. Two sources give the same bits in either order.
  void apply(std::span<const std::byte* const> sources, std::span<std::byte* const> targets,
             std::int64_t elements) const;

  /// Computes target = op(target, source).
  void into(std::byte* target, const std::byte* source, std::int64_t elements) const {
    apply(std::array<const std::byte*, 2>{target, source}, {&target, 1}, elements);
  }
};

}  // namespace halay::collectives
