#include "halay/parallel/distributed_optimizer.h"

#include <array>
#include <optional>
#include <utility>

#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/graph/buckets.h"
#include "core/graph/model_impl.h"
#include "core/graph/step_graphs.h"
#include "core/parallel/non_finite_detector.h"
#include "core/parallel/strategy.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

bool any_rank_has_gpu(const Model& model, Communicator& group) {
  std::array<std::int32_t, 1> any{model.device().memory() == Memory::kHost ? 0 : 1};
  group.allreduce(view_of(any), ReduceOp::kMax);
  return any[0] != 0;
}

std::vector<Range> buckets_for(const Model& model, const DistributedOptions& options, int replicas,
                               bool any_gpu) {
  const std::int64_t usual =
      any_gpu ? DistributedOptions::kGpuBucketBytes : DistributedOptions::kCpuBucketBytes;
  // Statistics are never compressed, so with compression they need a bucket of their own.
  return gradient_buckets(layout_of(model), options.bucket_bytes > 0 ? options.bucket_bytes : usual,
                          replicas, options.compression != Compression::kNone);
}

void broadcast_arena(const Model& model, const ArenaView& stored, Communicator& group, int root) {
  if (stored.shards != nullptr) return;  // Each value has only one holder.
  const BufferView arena = stored.values;
  const Split* split = model.options().split;
  if (split == nullptr) return group.broadcast(arena, root);
  for (const bool is_split : {false, true}) {
    for (const Range run : layout_of(model).runs(is_split)) {
      if (run.begin >= arena.elements) continue;
      (is_split ? split->replicas() : group)
          .broadcast(arena.slice(run.overlap({0, arena.elements})),
                     is_split ? root / split->parts() : root);
    }
  }
}

}  // namespace

/// Does what is the same for every strategy: it orders a step's calls, looks for gradients that are
/// not finite, and keeps the scores.
class DistributedOptimizer::Impl final : public BackwardListener {
 public:
  Impl(Optimizer optimizer, Model& trained, Communicator& ranks, const DistributedOptions& options)
      : local(std::move(optimizer)),
        model(trained),
        group(ranks),
        any_gpu(any_rank_has_gpu(model, group)),
        sums_every_pass_(model.impl().sums_every_pass()),
        totals_(model.impl().totals()) {
    const std::vector<Range> buckets =
        buckets_for(model, options, model.replicas_in(group).size(), any_gpu);
    strategy_ = make_strategy({local, model, group, options, buckets, any_gpu});
    // A rank's own gradients show where a bad value came from, which the sum hides. If there is a
    // sum in every pass, searching them would cost too much.
    if (sums_every_pass_) {
      const ArenaView sums = strategy_->gradient_shards();
      detector_.emplace(model, sums, sums.stored({0, sums.elements}), 0);
    } else {
      detector_.emplace(model, model.gradients(), buckets, group.rank());
    }
    Device& device = model.device();
    for (KeptScore& kept : scores_) {
      kept = {device.allocate_staging(totals_.elements + 1, DataType::kFloat64),
              device.allocate_staging(1, DataType::kFloat32), device.make_event()};
    }
    model.impl().set_listener(this);
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() override { model.impl().set_listener(nullptr); }

  Strategy& strategy() const { return *strategy_; }

  void step() {
    if (phase_ != Phase::kReducing) throw InputError("step was called before forward_backward");
    strategy_->on_backward_end();
    wait_for([&] { strategy_->finish_exchange(); });
    const Split* split = model.options().split;
    if (sums_every_pass_) detector_->search_through(INT64_MAX);
    if (sums_every_pass_ || split != nullptr) {
      Communicator& searchers = split != nullptr ? split->holders() : group;
      wait_for([&] { searchers.allreduce(detector_->finding(), ReduceOp::kMin); });
    }
    detector_->rewind();

    const trace::Span span("update");
    phase_ = Phase::kIdle;
    const BufferView norm = strategy_->finish_clipping();
    // CPUs end a diverged step before its update. On a GPU the copies there would cut a CUDA graph.
    if (!any_gpu) keep_score(steps + 1, norm);
    strategy_->update(++steps, local.learning_rate);
    if (any_gpu) keep_score(steps, norm);
    const Stopwatch clock;
    strategy_->after_update(steps);
    waited += clock.elapsed();
  }

  bool has_score(std::int64_t step) const {
    return step > 0 && scores_[step % kKeptScores].step == step;
  }

  Score score(std::int64_t step) const {
    if (!has_score(step))
      throw InputError(fmt::format("step {} is not among the last {} taken", step, kKeptScores));
    const KeptScore& kept = scores_[step % kKeptScores];
    model.device().wait(*kept.copied);
    require_finite(kept);
    Score score = model.impl().score_of(
        kept.totals.view().as<const double>().first(totals_.elements), kept.counts);
    if (kept.has_norm) score.gradient_norm = kept.norm.view().as<const float>()[0];
    return score;
  }

  Optimizer local;
  Model& model;
  Communicator& group;
  const bool any_gpu;
  std::int64_t steps = 0;
  Seconds waited{};

 private:
  enum class Phase : std::uint8_t { kIdle, kForward, kReducing };

  struct KeptScore {
    /// This holds the step's totals, and then the detector's finding.
    Buffer totals;
    Buffer norm;
    std::unique_ptr<Event> copied;
    std::int64_t step = 0;
    BatchCounts counts;
    bool has_norm = false;
  };

  BatchCounts sum_counts(const BatchCounts& own) override {
    BatchCounts global;
    wait_for([&] { global = strategy_->sum_counts(own); });
    return global;
  }

  GradientScales on_start(const BatchCounts& own, const BatchCounts& global) override {
    if (phase_ != Phase::kIdle) {
      throw InputError(
          "forward_backward was called twice without step; to accumulate, set "
          "ModelOptions::passes");
    }
    phase_ = Phase::kForward;
    counts_ = global;
    return strategy_->begin_step(own, global);
  }

  void on_pass_start(bool is_last) override {
    if (!is_last_pass_ && sums_every_pass_) strategy_->begin_next_pass();
    is_last_pass_ = is_last;
  }

  void on_gradient_arena_needed() override {
    if (sums_every_pass_) wait_for([&] { strategy_->finish_last_pass(); });
  }

  void on_gradients_ready(std::int64_t elements) override {
    if (is_last_pass_ && std::exchange(phase_, Phase::kReducing) == Phase::kForward)
      reduce_totals_and_finding();
    if (!is_last_pass_ && !sums_every_pass_) return;
    if (!sums_every_pass_) detector_->search_through(elements);
    strategy_->on_gradients_ready(elements);
  }

  /// NCCL starts a thread and a kernel for each launch, so on GPUs the totals get none of their
  /// own. On CPUs they travel while backward runs.
  void reduce_totals_and_finding() {
    if (any_gpu) {
      strategy_->reduce_with_last_gradients(totals_, ReduceOp::kSum);
    } else {
      strategy_->start_reduction(totals_, ReduceOp::kSum);
    }
    if (!sums_every_pass_)
      strategy_->reduce_with_last_gradients(detector_->finding(), ReduceOp::kMin);
  }

  void on_sum_start(BufferView values) override {
    if (strategy_->shares_batch_statistics()) strategy_->start_reduction(values, ReduceOp::kSum);
  }

  void on_sum_finish() override {
    if (strategy_->shares_batch_statistics()) wait_for([&] { strategy_->finish_reductions(); });
  }

  template <class Wait>
  void wait_for(const Wait& wait) {
    const trace::Span span("wait");
    const Stopwatch clock;
    wait();
    waited += clock.elapsed();
  }

  void keep_score(std::int64_t step, BufferView norm) {
    KeptScore& kept = scores_[step % kKeptScores];
    Device& device = model.device();
    const std::int64_t count = totals_.elements;
    device.copy(totals_, kept.totals.view().slice({0, count}), Queue::kCompute);
    device.copy(detector_->finding(), kept.totals.view().slice({count, count + 1}),
                Queue::kCompute);
    kept.has_norm = norm.elements > 0;
    if (kept.has_norm) device.copy(norm, kept.norm.view(), Queue::kCompute);
    kept.copied->record(Queue::kCompute);
    kept.step = step;
    kept.counts = counts_;
    if (!any_gpu) require_finite(kept);
  }

  void require_finite(const KeptScore& kept) const {
    const double finding = kept.totals.view().as<const double>().back();
    if (finding == 0) return;
    const auto [rank, tensor] = detector_->locate(finding);
    if (sums_every_pass_) {
      throw_on_every_rank(Error(fmt::format(
          "training has diverged at step {}: the gradient of {} is not finite; try a lower rate",
          kept.step, tensor)));
    }
    // Batch norm's sums carry a NaN to all ranks, so finding it on rank 0 does not show its origin.
    const bool has_spread = rank == 0 && strategy_->shares_batch_statistics() &&
                            model.replicas_in(group).size() > 1 &&
                            model.options().sync_batch_norm && layout_of(model).has_statistics();
    throw_on_every_rank(Error(fmt::format(
        "training has diverged at step {}: the gradient of {} {}is not finite; try a lower rate, "
        "or {}",
        kept.step, tensor,
        has_spread ? "" : fmt::format("on rank {} on {} ", rank, group.host_of(rank)),
        has_spread ? "--no-sync-batch-norm to learn on which rank" : "look at that rank's data")));
  }

  const bool sums_every_pass_;
  const BufferView totals_;
  std::array<KeptScore, kKeptScores> scores_;
  /// The detector must outlive the strategy, whose collectives may still be writing its finding.
  std::optional<NonFiniteDetector> detector_;
  std::unique_ptr<Strategy> strategy_;
  Phase phase_ = Phase::kIdle;
  bool is_last_pass_ = true;
  BatchCounts counts_;
};

DistributedOptimizer::DistributedOptimizer(Optimizer local, Model& model, Communicator& group,
                                           const DistributedOptions& options)
    : impl_(std::make_unique<Impl>(std::move(local), model, group, options)) {}

DistributedOptimizer::~DistributedOptimizer() = default;

void DistributedOptimizer::step() {
  step_without_waiting();
  parameters_of(impl_->model).await_weights(0);
}

void DistributedOptimizer::step_without_waiting() {
  run_as_graphs(impl_->model.device(), [&] { impl_->step(); });
}

std::int64_t DistributedOptimizer::steps() const { return impl_->steps; }
void DistributedOptimizer::set_steps(std::int64_t steps) { impl_->steps = steps; }
Score DistributedOptimizer::score(std::int64_t step) const { return impl_->score(step); }
bool DistributedOptimizer::has_score() const { return impl_->has_score(steps()); }
std::int64_t DistributedOptimizer::lag() const { return impl_->any_gpu ? 2 : 0; }
Seconds DistributedOptimizer::waited() const {
  return impl_->waited + parameters_of(impl_->model).waited;
}
const std::string& DistributedOptimizer::name() const { return impl_->local.name; }
double DistributedOptimizer::learning_rate() const { return impl_->local.learning_rate; }
void DistributedOptimizer::set_learning_rate(double rate) { impl_->local.learning_rate = rate; }
Strategy& DistributedOptimizer::strategy() const { return impl_->strategy(); }

void DistributedOptimizer::broadcast_state(int root) {
  impl_->group.broadcast(view_of(std::span(&impl_->steps, 1)), root);
  for (const StateArena& arena : strategy().state()) {
    if (!arena.name.empty()) broadcast_arena(impl_->model, arena.values, impl_->group, root);
  }
}

void DistributedOptimizer::with_common_weights(const std::function<void()>& task) {
  strategy().with_common_weights(steps(), task);
}

void broadcast_parameters(Model& model, Communicator& group, int root) {
  broadcast_arena(model, parameters_of(model).weights(), group, root);
}

}  // namespace halay
