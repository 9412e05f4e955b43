#pragma once

#include <optional>

#include "core/parallel/gradient_reducer.h"
#include "core/parallel/gradient_shards.h"
#include "core/parallel/local_update.h"
#include "core/parallel/strategy.h"
#include "core/parallel/update_events.h"

namespace halay {

/// The base of strategies whose ranks meet in every step, at least to sum the score. Unless a
/// strategy says otherwise, it updates by the gradient of the global batch.
class SynchronousStrategy : public Strategy {
 public:
  BatchCounts sum_counts(const BatchCounts& own) override;
  GradientScales begin_step(const BatchCounts& own, const BatchCounts& global) override;
  bool shares_batch_statistics() const override { return true; }
  void start_reduction(BufferView values, ReduceOp op) override { reducer_.add(values, op); }
  void finish_reductions() override { reducer_.wait_for_added(); }
  void reduce_with_last_gradients(BufferView values, ReduceOp op) override {
    reducer_.add_to_last_bucket(values, op);
  }
  void on_gradients_ready(std::int64_t elements) override { reducer_.mark_ready(elements); }
  void begin_next_pass() override { reducer_.begin_next_pass(); }
  void finish_last_pass() override { reducer_.wait_for_last_pass(); }
  void finish_exchange() override { reducer_.finish(); }
  ArenaView gradient_shards() const override;
  BufferView finish_clipping() override;
  void update(std::int64_t step, double learning_rate) override;
  void after_update(std::int64_t step) override;
  std::vector<StateArena> state() const override;
  const Shards* updated_shards() const override { return local_update_->shards(); }
  std::optional<WholeStep> last_whole_step(std::int64_t steps) const override;

 protected:
  /// A derived constructor says how gradients are summed, if they are, and then calls
  /// `prepare_update`.
  explicit SynchronousStrategy(const StrategyParts& parts);

  void allreduce_gradients(const StrategyParts& parts);
  const GradientShards& reduce_scatter_gradients(const StrategyParts& parts);
  /// With `shards`, this rank updates only those. Collective.
  void prepare_update(const StrategyParts& parts, const ArenaView& gradients,
                      const Shards* shards = nullptr);

  Model& model() const { return model_; }
  Communicator& replicas() const { return replicas_; }
  const LocalUpdate& local_update() const { return *local_update_; }

 private:
  /// Returns whether this rank alone holds all that a checkpoint needs.
  bool holds_all_state() const;

  Model& model_;
  Communicator& replicas_;
  /// This must outlive the reducer, whose collectives may still be writing to it.
  std::optional<GradientShards> gradient_shards_;
  GradientReducer reducer_;
  std::optional<LocalUpdate> local_update_;
  /// Only a GPU whose state is replicated has these.
  std::optional<UpdateEvents> update_events_;
};

}  // namespace halay
