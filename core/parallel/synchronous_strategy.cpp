#include "core/parallel/synchronous_strategy.h"

#include "core/graph/model_impl.h"

namespace halay {
namespace {

/// On CPUs the gradients move to memory that the ranks of a host share, which is the fastest to
/// reduce. Returns their arena.
BufferView share_gradients(Model& model, Communicator& replicas, bool any_gpu) {
  if (!any_gpu && replicas.size() > 1)
    model.impl().move_gradients(replicas.allocate(layout_of(model).elements(), DataType::kFloat32));
  return model.gradients();
}

}  // namespace

SynchronousStrategy::SynchronousStrategy(const StrategyParts& parts, std::vector<Range> buckets)
    : model_(parts.model),
      replicas_(model_.replicas_in(parts.group)),
      reducer_(share_gradients(model_, replicas_, parts.any_gpu), std::move(buckets), replicas_,
               parts.options.compression, layout_of(model_).trained_elements()),
      local_update_(parts.optimizer, model_, parts.group, parts.options.clip_norm) {}

BatchCounts SynchronousStrategy::sum_counts(const BatchCounts& own) {
  return allreduce_counts(replicas_, own);
}

}  // namespace halay
