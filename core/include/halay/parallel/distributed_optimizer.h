#pragma once

#include <functional>
#include <memory>
#include <string>

#include "halay/graph/model.h"
#include "halay/graph/score.h"
#include "halay/optim/optimizers.h"
#include "halay/parallel/sync_options.h"

namespace halay {

struct DistributedOptions {
  static constexpr std::int64_t kCpuBucketBytes = 1 << 20;
  /// Buckets are larger on a GPU, where each collective costs a kernel launch.
  static constexpr std::int64_t kGpuBucketBytes = 8 << 20;

  /// If this is above 0, the summed gradient is scaled down to at most this norm.
  double clip_norm = 0;
  /// A bucket's allreduce starts once it holds this much. With 0, the size above for the device is
  /// used.
  std::int64_t bucket_bytes = 0;
  /// The format in which gradients travel between hosts.
  Compression compression = Compression::kNone;
  /// These options let ranks take local steps. Clipping then acts on each rank's own gradient.
  SyncOptions sync;
  /// Whether each rank keeps the optimizer's state only for its shards of the weights. The rule
  /// must have `kElementwise`. `ModelOptions::shard_among` includes this.
  bool shard_optimizer = false;
};

class Strategy;

/// Makes a local optimizer update every replica alike, by the gradient of the whole global batch.
/// The model and the group outlive it. From its construction on, `Model::forward_backward` is
/// collective, and each call of it must be followed by one `step`.
class DistributedOptimizer {
 public:
  /// The scores of this many of the latest steps are kept.
  static constexpr std::int64_t kKeptScores = 4;

  /// `group` has all ranks, also for a split model. Collective.
  DistributedOptimizer(Optimizer local, Model& model, Communicator& group,
                       const DistributedOptions& options = {});
  DistributedOptimizer(const DistributedOptimizer&) = delete;
  DistributedOptimizer& operator=(const DistributedOptimizer&) = delete;
  ~DistributedOptimizer();

  /// Waits for the gradients' sum, then updates the weights. If a rank's gradient is not finite,
  /// all ranks throw instead. On a GPU they throw later, from `score`, and the weights are lost.
  /// Collective.
  void step();
  /// Does the same, but a sharded optimizer's new weights may still be on their way. The next pass
  /// waits for each layer's as it gets there, and any other use of the weights waits for all. One
  /// of them must come before the job is closed.
  void step_without_waiting();

  /// Returns the count of updates so far.
  std::int64_t steps() const;
  /// Sets that count, as a resume does.
  void set_steps(std::int64_t steps);

  /// Returns the score of a recent step's global batch, before its update. It waits for the device
  /// to finish that step, so asking for an earlier step than the last keeps a GPU busy.
  ///
  /// The gradient's norm is measured if gradients are clipped, and always for a transformer. With
  /// local steps, it is the largest of the ranks' own norms.
  Score score(std::int64_t step) const;
  Score score() const { return score(steps()); }
  /// Returns false until this object has taken a step.
  bool has_score() const;

  /// Returns how many steps the host should stay ahead of the scores that it asks for. The answer
  /// is the same on all ranks.
  std::int64_t lag() const;

  /// Returns how long steps have waited for collectives so far.
  Seconds waited() const;

  const std::string& name() const;
  double learning_rate() const;
  void set_learning_rate(double rate);

  /// Gives every rank the root's optimizer state and step count. Collective.
  void broadcast_state(int root = 0);

  /// Runs `task` while all replicas have the same weights. With local steps, these are the mean of
  /// the ranks' own weights. Collective.
  void with_common_weights(const std::function<void()>& task);

  /// Checkpoints reach the state here. The header of this class is not installed.
  Strategy& strategy() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Gives every rank the root's weights. Those of a split layer come from the ranks that hold the
/// root's model. Collective.
void broadcast_parameters(Model& model, Communicator& group, int root = 0);

}  // namespace halay
