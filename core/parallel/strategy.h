#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/graph/backward_listener.h"
#include "core/graph/shards.h"
#include "core/parallel/whole_step.h"
#include "halay/parallel/distributed_optimizer.h"

namespace halay {

/// An arena that a run needs in order to go on. It has the layout of the model's weights.
struct StateArena {
  enum class Scope : std::uint8_t {
    /// The job has one. Each replica holds all of it, or its shards.
    kCommon,
    /// Each rank has its own, and a checkpoint keeps all of them.
    kPerRank
  };

  /// The name in a checkpoint, such as "exp_avg". It is empty for the weights themselves.
  std::string name;
  ArenaView values;
  Scope scope = Scope::kCommon;

  bool is_replicated() const { return scope == Scope::kCommon && values.shards == nullptr; }
};

/// How replicas agree. A strategy does all of a step's communication, applies the update, and owns
/// the optimizer's state. Each step calls the functions down to `after_update` in their order here,
/// on every rank.
class Strategy {
 public:
  virtual ~Strategy() = default;

  /// Sums the counts of a batch with weights over the replicas. Other batches skip this call.
  virtual BatchCounts sum_counts(const BatchCounts& own) = 0;

  /// Returns the factors that this rank's gradients are computed with.
  virtual GradientScales begin_step(const BatchCounts& own, const BatchCounts& global) = 0;

  /// Whether batch norm may take its statistics over all replicas.
  virtual bool shares_batch_statistics() const = 0;

  /// Starts to reduce a small buffer over the replicas, such as batch norm's sums.
  virtual void start_reduction(BufferView values, ReduceOp op) = 0;

  /// Waits for all such reductions so far.
  virtual void finish_reductions() = 0;

  /// Reduces a small buffer along with the step's last gradients. It must be final when they are.
  virtual void reduce_with_last_gradients(BufferView values, ReduceOp op) = 0;

  /// Is told that the first `elements` of the gradient arena are final.
  virtual void on_gradients_ready(std::int64_t elements) = 0;

  /// If the ranks sum the gradients of every pass, the first of these is called between two passes.
  /// The second comes before the new pass writes to the arena, and waits until that is free.
  virtual void begin_next_pass() = 0;
  virtual void finish_last_pass() = 0;

  /// Is told that the last pass has ended.
  virtual void on_backward_end() {}

  /// Waits for all that the step has started. The weights must still be unchanged afterwards, since
  /// a step with a gradient that is not finite ends here.
  virtual void finish_exchange() = 0;

  /// If the ranks sum the gradients of every pass, this returns the rank's shards of the step's
  /// sum.
  virtual ArenaView gradient_shards() const = 0;

  /// Clips the gradients, unless that is done. Returns their norm as one float32 on the device,
  /// which is the same on all ranks, or an empty view if the norm is not measured.
  virtual BufferView finish_clipping() = 0;

  /// Updates the weights. Steps count from 1.
  virtual void update(std::int64_t step, double learning_rate) = 0;

  /// Does any exchange that follows an update. Its time is counted as waiting.
  virtual void after_update(std::int64_t /*step*/) {}

  /// Gives every rank the weights that are evaluated and saved, at the end of training. Collective.
  virtual void adopt_common_weights(std::int64_t /*step*/) {}

  /// Runs `task` while the model holds those weights, and then gives the rank its own back. Calls
  /// may nest. Collective.
  virtual void with_common_weights(std::int64_t /*step*/, const std::function<void()>& task) {
    task();
  }

  /// Lists all state, including the weights. Checkpoints, broadcasts and replica checks read
  /// nothing else. The replica check compares the first replicated arena.
  virtual std::vector<StateArena> state() const = 0;

  /// Returns the parts of the weights that this rank alone updates, or null if it updates all.
  virtual const Shards* updated_shards() const { return nullptr; }

  /// After a collective has failed, this returns the last step that this rank has applied whole, of
  /// the `steps` that it has begun to apply. Returns nothing if other ranks hold part of the state.
  virtual std::optional<WholeStep> last_whole_step(std::int64_t steps) const = 0;
};

/// What a strategy is made from. The model and the group outlive the strategy.
struct StrategyParts {
  const Optimizer& optimizer;
  Model& model;
  /// This has all ranks, also for a split model.
  Communicator& group;
  const DistributedOptions& options;
  /// The ranges of the gradient arena that become ready together.
  std::vector<Range> buckets;
  /// Whether any rank computes on a GPU.
  bool any_gpu = false;
};

/// Returns the strategy that the options ask for. Collective.
std::unique_ptr<Strategy> make_strategy(const StrategyParts& parts);

}  // namespace halay
