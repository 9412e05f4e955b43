#include "halay/parallel/distributed_optimizer.h"

#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/parallel/buckets.h"
#include "core/parallel/clipper.h"
#include "core/parallel/gradient_guard.h"
#include "core/parallel/gradient_reducer.h"
#include "core/parallel/periodic_sync.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

bool has_gpu(const Model& model, Communicator& group) {
  std::array<std::int32_t, 1> any{model.device().memory() == Memory::kHost ? 0 : 1};
  group.allreduce(view_of(any), ReduceOp::kMax);
  return any[0] != 0;
}

std::vector<Range> buckets_for(const Model& model, const DistributedOptions& options,
                               bool any_gpu) {
  const std::int64_t usual =
      any_gpu ? DistributedOptions::kGpuBucketBytes : DistributedOptions::kCpuBucketBytes;
  return gradient_buckets(model.layout(), options.bucket_bytes > 0 ? options.bucket_bytes : usual,
                          options.compression);
}

/// On CPUs, the gradients move to memory that the ranks of a host share.
std::unique_ptr<GradientReducer> reducer_for(Model& model, Communicator& group,
                                             const DistributedOptions& options, bool any_gpu) {
  const bool local_steps = options.sync.every > 0;
  if (local_steps && model.options().split != nullptr) {
    throw_on_every_rank(InputError("ranks that take steps on their own cannot split a model"));
  }
  if (!any_gpu && group.size() > 1)
    model.move_gradients(group.allocate(model.layout().elements(), DataType::kFloat32));
  return std::make_unique<GradientReducer>(
      model.gradients(), local_steps ? std::vector<Range>() : buckets_for(model, options, any_gpu),
      group, options.compression, model.layout().trained_elements());
}

void broadcast_arena(const Model& model, BufferView arena, Communicator& group, int root) {
  const Split* split = model.options().split;
  if (split == nullptr) return group.broadcast(arena, root);
  for (const Range run : model.layout().runs(false))
    group.broadcast(arena.slice(run.overlap({0, arena.elements})), root);
  for (const Range run : model.layout().runs(true))
    split->replicas().broadcast(arena.slice(run), root / split->parts());
}

/// Adds the time that `wait` takes to `total`.
template <class Wait>
void timed(Seconds& total, const Wait& wait) {
  const trace::Span span("wait");
  const Stopwatch clock;
  wait();
  total += clock.elapsed();
}

}  // namespace

DistributedOptimizer::DistributedOptimizer(Optimizer local, Model& model, Communicator& group,
                                           const DistributedOptions& options)
    : local_(std::move(local)),
      model_(model),
      group_(group),
      replicas_(model.replicas_in(group)),
      any_gpu_(has_gpu(model, group)),
      reducer_(reducer_for(model, replicas_, options, any_gpu_)) {
  Device& device = model.device();
  const auto slot_for = [&](BufferView arena) {
    slots_.push_back(arena.data);
    return ops::Operand{static_cast<int>(slots_.size() - 1), {arena.elements}};
  };
  const Range trained{0, model.layout().trained_elements()};
  UpdateOperands operands{slot_for(model.weights().slice(trained)),
                          slot_for(model.gradients().slice(trained))};
  run_together(group, [&] {
    while (state_.size() < local_.state_names.size()) {
      state_.push_back(device.allocate(trained.size(), DataType::kFloat32));
      operands.state.push_back(slot_for(state_.back().view()));
    }
  });
  if (options.clip_norm > 0) clipper_ = std::make_unique<Clipper>(model, options.clip_norm);
  if (options.sync.every > 0)
    sync_ = std::make_unique<PeriodicSync>(model, group, options.sync, options.compression);
  kernels_.push_back(local_.compile(device, operands));
  if (const Range statistics{trained.end, model.layout().elements()}; !statistics.empty()) {
    kernels_.push_back(
        device.compile(ops::MovingAverage{.values = slot_for(model.gradients().slice(statistics)),
                                          .average = slot_for(model.weights().slice(statistics)),
                                          .decay = 0.9}));
  }
  for (KeptScore& kept : scores_) {
    kept = {device.allocate_staging(Model::kTotals + 1, DataType::kFloat64), device.make_event()};
  }
  guard_ =
      std::make_unique<GradientGuard>(model, buckets_for(model, options, any_gpu_), group.rank());
  model.set_listener(this);
}

DistributedOptimizer::~DistributedOptimizer() { model_.set_listener(nullptr); }

void DistributedOptimizer::on_start(std::int64_t own_samples, std::int64_t global_samples) {
  if (phase_ != Phase::kIdle) {
    throw InputError(
        "forward_backward was called twice without step; to accumulate, set ModelOptions::passes");
  }
  phase_ = Phase::kForward;
  samples_ = global_samples;
  updates_ = !sync_ || sync_->prepare_step(own_samples, global_samples);
}

void DistributedOptimizer::on_gradients_ready(std::int64_t elements) {
  if (phase_ == Phase::kForward) reducer_->add(model_.totals());
  phase_ = Phase::kReducing;
  guard_->search_through(elements);
  reducer_->mark_ready(elements);
}

void DistributedOptimizer::on_sum_start(BufferView values) {
  if (!sync_) reducer_->add(values);
}

void DistributedOptimizer::on_sum_finish() {
  if (!sync_) timed(waited_, [&] { reducer_->wait_for_added(); });
}

void DistributedOptimizer::step() {
  if (phase_ != Phase::kReducing) throw InputError("step was called before forward_backward");
  reducer_->add(guard_->finding(), ReduceOp::kMin);
  guard_->rewind();
  timed(waited_, [&] {
    reducer_->finish();
    reduce_over_parts();
  });
  const trace::Span span("update");
  phase_ = Phase::kIdle;
  keep_score(steps_ + 1);
  if (sync_ && steps_ == 0) sync_->begin();
  ++steps_;
  if (clipper_) clipper_->clip();
  const Frame frame{.slots = slots_, .step = steps_, .learning_rate = local_.learning_rate};
  for (const Kernel& kernel : std::span(kernels_).first(updates_ ? kernels_.size() : 0))
    kernel(frame);
  if (!sync_) return;
  const Stopwatch clock;
  sync_->after(steps_);
  waited_ += clock.elapsed();
}

/// The parts compute what they all hold from the same inputs, but other hardware may round it
/// otherwise.
void DistributedOptimizer::reduce_over_parts() {
  const Split* split = model_.options().split;
  if (split == nullptr) return;
  split->holders().allreduce(guard_->finding(), ReduceOp::kMin);
  for (const Range run : model_.layout().runs(false))
    split->holders().broadcast(model_.gradients().slice(run));
}

void DistributedOptimizer::keep_score(std::int64_t step) {
  KeptScore& kept = scores_[step % kKeptScores];
  Device& device = model_.device();
  device.copy(model_.totals(), kept.totals.view().slice({0, Model::kTotals}), Queue::kCompute);
  device.copy(guard_->finding(), kept.totals.view().slice({Model::kTotals, Model::kTotals + 1}),
              Queue::kCompute);
  kept.copied->record(Queue::kCompute);
  kept.step = step;
  kept.samples = samples_;
  if (!any_gpu_) require_finite(kept);
}

void DistributedOptimizer::require_finite(const KeptScore& kept) const {
  const double finding = kept.totals.view().as<const double>()[Model::kTotals];
  if (finding == 0) return;
  const auto [rank, tensor] = guard_->culprit(finding);
  // Batch norm's sums carry it to all ranks, so that the lowest is no more guilty than the others.
  const bool has_spread = rank == 0 && !sync_ && replicas_.size() > 1 &&
                          model_.options().sync_batch_norm &&
                          model_.layout().trained_elements() < model_.layout().elements();
  throw_on_every_rank(Error(fmt::format(
      "training has diverged at step {}: the gradient of {} {}is not finite; try a lower rate, or "
      "{}",
      kept.step, tensor,
      has_spread ? "" : fmt::format("on rank {} on {} ", rank, group_.host_of(rank)),
      has_spread ? "--no-sync-batch-norm to learn on which rank" : "look at that rank's data")));
}

Score DistributedOptimizer::score(std::int64_t step) const {
  if (step < 1 || scores_[step % kKeptScores].step != step) {
    throw InputError(fmt::format("step {} is not among the last {} taken", step, kKeptScores));
  }
  const KeptScore& kept = scores_[step % kKeptScores];
  model_.device().wait(*kept.copied);
  require_finite(kept);
  const std::span<const double> totals = kept.totals.view().as<const double>();
  return {totals[0] * model_.options().loss_unit, static_cast<std::int64_t>(totals[1]),
          kept.samples, model_.graph().objective()};
}

std::map<std::string, BufferView> DistributedOptimizer::state() const {
  std::map<std::string, BufferView> arenas;
  if (sync_) arenas = sync_->common_state();
  for (std::size_t index = 0; index < state_.size(); ++index)
    arenas[local_.state_names[index]] = state_[index].view();
  return arenas;
}

std::map<std::string, BufferView> DistributedOptimizer::own_state() const {
  if (!sync_) return {};
  std::map<std::string, BufferView> arenas = state();
  for (const auto& [name, arena] : sync_->common_state()) arenas.erase(name);
  arenas[""] = sync_->own_weights();
  return arenas;
}

BufferView DistributedOptimizer::replicated() const {
  return sync_ ? sync_->anchor() : model_.weights();
}

void DistributedOptimizer::broadcast_state(int root) {
  group_.broadcast(view_of(std::span(&steps_, 1)), root);
  for (const auto& [name, arena] : state()) broadcast_arena(model_, arena, group_, root);
}

void DistributedOptimizer::with_common_weights(const std::function<void()>& task) {
  sync_ ? sync_->with_mean(steps_, task) : task();
}

void broadcast_parameters(Model& model, Communicator& group, int root) {
  broadcast_arena(model, model.weights(), group, root);
}

}  // namespace halay
