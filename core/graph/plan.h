#pragma once

#include <compare>

#include "core/graph/parameters.h"

namespace halay {

/// The blocks of memory that a plan's tensors lie in.
enum class Arena : std::uint8_t { kInputs, kLabels, kWeights, kGradients, kTotals, kActivations };
inline constexpr std::size_t kArenaCount = 6;

/// One pass over some rows of a batch.
struct PassSpec {
  std::int64_t rows = 0;
  bool backward = false;
  bool dropout = false;
  /// For the parameters' gradients.
  ops::Write write = ops::Write::kReplace;

  auto operator<=>(const PassSpec&) const = default;  // NOLINT: fools clang-tidy 14
};

/// A pass as plain data: which ops run, and where each tensor lies.
struct Plan {
  struct Slot {
    Arena arena = Arena::kActivations;
    std::int64_t offset_bytes = 0;
  };

  struct Step {
    ops::Op op;
    /// After this op, the totals and this many elements of the gradient arena are final.
    /// Negative before the loss.
    std::int64_t gradients_ready = -1;
  };

  /// By `Operand::slot`.
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::int64_t activation_bytes = 0;
};

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass);

}  // namespace halay
