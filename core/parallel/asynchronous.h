#pragma once

#include "core/parallel/centre.h"
#include "core/parallel/local_update.h"
#include "core/parallel/strategy.h"

namespace halay {

/// Each rank takes whole batches on its own, and commits its change to a Centre after each window
/// of steps. No step communicates. A Trainer drives the rounds and the commits.
class AsynchronousStrategy final : public Strategy {
 public:
  explicit AsynchronousStrategy(const StrategyParts& parts);

  // These three call the Centre's functions of the same names, with the model's weights.
  Range begin_round(Range steps, Centre::WantsPause wants_pause);
  Centre::News commit(std::vector<StepResult> results, const std::function<void(Range)>& on_window);
  Centre::News end_round();

  /// The count of updates that this rank's optimizer state has seen, for Adam's bias correction.
  std::int64_t own_steps = 0;

  BatchCounts sum_counts(const BatchCounts& own) override { return own; }
  GradientScales begin_step(const BatchCounts& own, const BatchCounts& global) override;
  bool shares_batch_statistics() const override { return false; }
  void start_reduction(BufferView /*values*/, ReduceOp /*op*/) override {}
  void finish_reductions() override {}
  void reduce_with_last_gradients(BufferView /*values*/, ReduceOp /*op*/) override {}
  void on_gradients_ready(std::int64_t /*elements*/) override {}
  void begin_next_pass() override {}
  void finish_last_pass() override {}
  void finish_exchange() override {}
  ArenaView gradient_shards() const override { return model_.gradients(); }
  BufferView finish_clipping() override;
  void update(std::int64_t step, double learning_rate) override;
  std::vector<StateArena> state() const override;
  std::optional<WholeStep> last_whole_step(std::int64_t steps) const override;

 private:
  /// Frozen weights are the same on all ranks already, so these end before them.
  BufferView weights() const;
  /// Runs `exchange`, counts its time as waiting, and gives the model the pulled centre.
  Centre::News pull(const std::function<Centre::News()>& exchange);

  Model& model_;
  LocalUpdate local_update_;
  std::unique_ptr<Centre> centre_;
  /// During a round, all steps up to this one are part of the centre that this rank has pulled.
  std::optional<std::int64_t> pulled_step_;
};

}  // namespace halay
