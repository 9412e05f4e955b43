#include "core/parallel/synchronous_strategy.h"

#include <algorithm>
#include <array>

#include "core/base/environment.h"
#include "core/graph/model_impl.h"
#include "core/graph/step_graphs.h"

namespace halay {
namespace {

/// Every rank maps the shared gradients of all ranks, and for a moment twice. Under `ulimit -v`,
/// that must leave room for the optimizer's state.
bool has_address_space_to_share(const Model& model, Communicator& replicas) {
  const std::int64_t needed = (2 * std::int64_t{replicas.size()} + 4) * model.gradients().bytes();
  std::array has_room{needed <= free_address_space_bytes()};
  replicas.allreduce(view_of(has_room), ReduceOp::kMin);
  return has_room[0];
}

}  // namespace

SynchronousStrategy::SynchronousStrategy(const StrategyParts& parts)
    : model_(parts.model), replicas_(model_.replicas_in(parts.group)), reducer_(replicas_) {
  // On CPUs the gradients move to memory that the ranks of a host share, which is the fastest to
  // reduce.
  if (parts.any_gpu || replicas_.size() == 1 || parameters_of(model_).is_sharded() ||
      !has_address_space_to_share(model_, replicas_))
    return;
  model_.impl().require_no_listener();
  parameters_of(model_).move_gradients(
      replicas_.allocate(layout_of(model_).gradient_elements(), DataType::kFloat32));
}

void SynchronousStrategy::allreduce_gradients(const StrategyParts& parts) {
  for (const Range bucket : parts.buckets)
    reducer_.add_bucket(bucket.end, allreduce_of(bucket, parts));
}

const GradientShards& SynchronousStrategy::reduce_scatter_gradients(const StrategyParts& parts) {
  const GradientShards& shards = gradient_shards_.emplace(parts);
  for (const Range bucket : parts.buckets)
    reducer_.add_bucket(bucket.end, shards.reduce_scatter(bucket));
  return shards;
}

void SynchronousStrategy::prepare_update(const StrategyParts& parts, const ArenaView& gradients,
                                         const Shards* shards) {
  local_update_.emplace(parts, gradients, shards);
  if (Gpu* gpu = as_gpu(model_.device());
      gpu != nullptr && replicas_.size() > 1 && parts.options.sync.every == 0 && holds_all_state())
    update_events_.emplace(*gpu);
}

BatchCounts SynchronousStrategy::sum_counts(const BatchCounts& own) {
  return allreduce_counts(replicas_, own);
}

GradientScales SynchronousStrategy::begin_step(const BatchCounts& /*own*/,
                                               const BatchCounts& global) {
  if (gradient_shards_) gradient_shards_->clear();
  return GradientScales::of_mean(global);
}

ArenaView SynchronousStrategy::gradient_shards() const {
  return gradient_shards_ ? gradient_shards_->sums() : parameters_of(model_).gradients();
}

BufferView SynchronousStrategy::finish_clipping() {
  if (update_events_) update_events_->record_start();
  local_update_->clip();
  return local_update_->norm();
}

void SynchronousStrategy::update(std::int64_t step, double learning_rate) {
  local_update_->apply(step, learning_rate);
}

void SynchronousStrategy::after_update(std::int64_t step) {
  if (update_events_) update_events_->record_end(step);
}

bool SynchronousStrategy::holds_all_state() const {
  return updated_shards() == nullptr && model_.options().split == nullptr &&
         std::ranges::all_of(state(), &StateArena::is_replicated);
}

std::optional<WholeStep> SynchronousStrategy::last_whole_step(std::int64_t steps) const {
  if (!holds_all_state()) return std::nullopt;
  // A CPU applies an update after the step's last collective, so no failure can interrupt it.
  return update_events_ ? update_events_->last_whole_step(steps, state()) : WholeStep{steps};
}

std::vector<StateArena> SynchronousStrategy::state() const {
  std::vector<StateArena> arenas{{"", parameters_of(model_).weights()}};
  local_update_->list_state(StateArena::Scope::kCommon, arenas);
  return arenas;
}

}  // namespace halay
