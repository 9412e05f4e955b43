#pragma once

#include <array>

#include "halay/graph/model.h"
#include "halay/graph/score.h"
#include "halay/optim/optimizers.h"
#include "halay/parallel/sync_options.h"

namespace halay {

class Clipper;
class GradientGuard;
class GradientReducer;
class PeriodicSync;

struct DistributedOptions {
  static constexpr std::int64_t kCpuBucketBytes = 1 << 20;
  /// On a GPU each collective costs a kernel's launch.
  static constexpr std::int64_t kGpuBucketBytes = 8 << 20;

  /// If above 0, the summed gradient is scaled down to at most this norm.
  double clip_norm = 0;
  /// A bucket enters the ring once it holds this much. With 0, the size above for the device.
  std::int64_t bucket_bytes = 0;
  /// Of the gradients, where they travel as messages.
  Compression compression = Compression::kNone;
  /// Lets ranks take steps on their own. Clipping then acts on each one's gradient.
  SyncOptions sync;
};

/// Makes a local optimizer update every replica alike, by the gradient of the whole global batch.
/// The model and the group outlive it. From its construction, `Model::forward_backward` is
/// collective and each call must be followed by one `step`.
class DistributedOptimizer final : private BackwardListener {
 public:
  /// How many of the latest steps' scores are kept.
  static constexpr std::int64_t kKeptScores = 4;

  /// `group` has all ranks, also for a split model. Collective.
  DistributedOptimizer(Optimizer local, Model& model, Communicator& group,
                       const DistributedOptions& options = {});
  ~DistributedOptimizer() override;

  /// Waits for the gradients' sum, then updates the weights. Collective. If a rank's gradient is
  /// not finite, all ranks throw instead; on a GPU they do so from `score`, and the weights are
  /// lost.
  void step();

  /// Updates so far.
  std::int64_t steps() const { return steps_; }

  /// The score of a recent step's global batch, before its update. Waits for the device to get
  /// there: on a GPU, asking for an earlier step than the last keeps it busy.
  Score score(std::int64_t step) const;
  /// False until this object has taken a step.
  bool has_score() const { return steps_ > 0 && scores_[steps_ % kKeptScores].step == steps_; }
  Score score() const { return score(steps_); }

  /// How many steps the host should stay ahead of the scores that it asks for. The same on all
  /// ranks.
  std::int64_t lag() const { return any_gpu_ ? 2 : 0; }

  /// How long steps have waited for collectives so far.
  Seconds waited() const { return waited_; }

  const std::string& name() const { return local_.name; }
  double learning_rate() const { return local_.learning_rate; }
  void set_learning_rate(double rate) { local_.learning_rate = rate; }

  /// Gives every rank the root's state and step count. Collective.
  void broadcast_state(int root = 0);

  /// Runs `task` while all replicas have the same weights: with `sync`, their mean. Collective.
  void with_common_weights(const std::function<void()>& task);

  // Internal, from here on.

  /// The state's arenas by name, such as "exp_avg". They have the layout of the weights.
  std::map<std::string, BufferView> state() const;
  /// With `sync`, all that this rank has on its own: "" for its weights, and the local state.
  std::map<std::string, BufferView> own_state() const;
  /// What must be the same on all replicas: the weights, or with `sync` those they last agreed on.
  BufferView replicated() const;
  /// For a resume.
  void set_steps(std::int64_t steps) { steps_ = steps; }

 private:
  enum class Phase : std::uint8_t { kIdle, kForward, kReducing };

  struct KeptScore {
    /// The totals, then the guard's finding.
    Buffer totals;
    std::unique_ptr<Event> copied;
    std::int64_t step = 0;
    std::int64_t samples = 0;
  };

  void on_start(std::int64_t own_samples, std::int64_t global_samples) override;
  void on_gradients_ready(std::int64_t elements) override;
  void on_sum_start(BufferView values) override;
  void on_sum_finish() override;
  void reduce_over_parts();
  void keep_score(std::int64_t step);
  void require_finite(const KeptScore& kept) const;

  Optimizer local_;
  Model& model_;
  Communicator& group_;
  Communicator& replicas_;
  bool any_gpu_;
  std::vector<Buffer> state_;
  /// The kernels' slots: weights, gradients, then the state.
  std::vector<std::byte*> slots_;
  std::vector<Kernel> kernels_;
  std::unique_ptr<Clipper> clipper_;
  std::unique_ptr<PeriodicSync> sync_;
  std::array<KeptScore, kKeptScores> scores_;
  /// Before the reducer, which may be writing to it until its end.
  std::unique_ptr<GradientGuard> guard_;
  std::unique_ptr<GradientReducer> reducer_;
  Phase phase_ = Phase::kIdle;
  std::int64_t samples_ = 0;
  /// Whether this step changes this rank's weights.
  bool updates_ = true;
  std::int64_t steps_ = 0;
  Seconds waited_{};
};

/// Gives every rank the root's weights. Those of a split layer come from the ranks that hold the
/// root's model. Collective.
void broadcast_parameters(Model& model, Communicator& group, int root = 0);

}  // namespace halay
