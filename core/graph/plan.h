#pragma once

#include <compare>

#include "core/graph/parameters.h"

namespace halay {

/// The blocks of memory that a plan's tensors lie in. Each tensor of the batch is a block of its
/// own.
enum class Arena : std::uint8_t { kWeights, kGradients, kTotals, kActivations, kCache, kBatch };

/// The form in which a batch holds the tensors that a graph takes.
struct BatchTypes {
  /// These are the types of the inputs, then of the targets, then of the weights if there are any.
  /// The plan casts a tensor whose type is not the one that the graph asks for. If this is empty,
  /// no tensor needs a cast.
  std::vector<DataType> tensors;
  /// This is 0 if the batch has no weights.
  std::int64_t weights_per_sample = 0;

  auto operator<=>(const BatchTypes&) const = default;  // NOLINT(modernize-use-nullptr)
};

enum class Bfloat16Use : std::uint8_t {
  kNone,
  /// Products round their factors, but all tensors are float32. This is for a CPU.
  kProducts,
  /// Many tensors are also stored as bfloat16. This is for a GPU.
  kProductsAndStorage
};

/// Describes one pass over some rows of a batch.
struct PassSpec {
  enum class Goal : std::uint8_t { kOutputs, kScore, kGradients };

  std::int64_t rows = 0;
  Goal goal = Goal::kScore;
  bool dropout = false;
  bool sync_batch_norm = false;
  /// Whether the pass replaces the parameters' gradients, or adds to them.
  ops::Write write = ops::Write::kReplace;
  BatchTypes types;
  /// A pass for kOutputs decodes if these are above 0. It then takes `steps` more steps of one
  /// sequence, which grows to at most `cache_steps`.
  std::int64_t steps = 0;
  std::int64_t cache_steps = 0;
  Bfloat16Use bfloat16 = Bfloat16Use::kNone;
  /// Whether backward computes most activations again.
  bool recompute = false;
  /// Whether the weights and their gradients exist only a block at a time, among the activations.
  bool sharded = false;

  auto operator<=>(const PassSpec&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// A pass as plain data: which ops run, and where each tensor lies.
struct Plan {
  struct Slot {
    Arena arena = Arena::kActivations;
    std::int64_t offset_bytes = 0;
    /// Within Arena::kBatch, this is the tensor's index in `BatchTypes::tensors`.
    std::size_t tensor = 0;
  };

  /// A collective that an OpSink offers, or one that moves a block of sharded parameters.
  struct Exchange {
    /// Most have two steps, so that other work can come between them.
    enum class Kind : std::uint8_t {
      kStartSumOverRanks,
      kFinishSumOverRanks,
      kSumOverParts,
      kGatherParts,
      kStartGatherWeights,
      kFinishGatherWeights,
      kStartReduceGradients,
      kFinishReduceGradients
    };
    Kind kind{};
    ops::Operand tensor;
    /// For sharded parameters, the range of the arenas that `tensor` holds.
    Range block;
  };

  struct Step {
    std::variant<ops::Op, Exchange> action;
    /// After this step, the totals and this many elements of the gradient arena are final.
    /// It is negative for the steps before the loss is known.
    std::int64_t gradients_ready = -1;
    /// Whether a segment of the forward pass ends here. See recompute.h.
    bool ends_segment = false;

    ops::OperandFields fields() {
      auto* op = std::get_if<ops::Op>(&action);
      return op != nullptr ? ops::fields_of(*op)
                           : ops::OperandFields{&std::get<Exchange>(action).tensor};
    }

    ops::Operands operands() const {
      const auto* op = std::get_if<ops::Op>(&action);
      return op != nullptr ? ops::operands_of(*op)
                           : ops::Operands{std::get<Exchange>(action).tensor};
    }
  };

  /// `Operand::slot` indexes these.
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::int64_t activation_bytes = 0;
  /// All passes that decode with the same `cache_steps` lay the cache out alike.
  std::int64_t cache_bytes = 0;
  /// The last layer's output, which a pass for kOutputs leaves behind. An evaluation leaves it too,
  /// unless it scores the output in blocks.
  ops::Operand output;
};

/// Returns at how many of a pass's `positions` a language model's logits are held at once. Returns
/// 0 for other models, whose output is held whole.
std::int64_t logit_block(const Graph& graph, std::int64_t positions);

Plan make_plan(const Graph& graph, const ParameterLayout& layout, const PassSpec& pass);

}  // namespace halay
