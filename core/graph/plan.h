#pragma once

#include <compare>

#include "halay/graph/parameters.h"

namespace halay {

/// The blocks of memory that a plan's tensors lie in.
enum class Arena : std::uint8_t { kInputs, kLabels, kWeights, kGradients, kTotals, kActivations };
inline constexpr std::size_t kArenaCount = 6;

/// One pass over some rows of a batch.
struct PassSpec {
  enum class Goal : std::uint8_t { kOutputs, kScore, kGradients };

  std::int64_t rows = 0;
  Goal goal = Goal::kScore;
  bool dropout = false;
  bool sync_batch_norm = false;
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

  /// One of the collectives that an OpSink offers.
  struct Exchange {
    /// A sum over ranks has two steps, so that other work can come between them.
    enum class Kind : std::uint8_t {
      kStartSumOverRanks,
      kFinishSumOverRanks,
      kSumOverParts,
      kGatherParts
    };
    Kind kind{};
    ops::Operand tensor;
  };

  struct Step {
    std::variant<ops::Op, Exchange> action;
    /// After this step, the totals and this many elements of the gradient arena are final.
    /// Negative before the loss.
    std::int64_t gradients_ready = -1;
  };

  /// By `Operand::slot`.
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::int64_t activation_bytes = 0;
  /// The last layer's output, which a pass for kOutputs leaves behind.
  ops::Operand output;
};

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass);

}  // namespace halay
