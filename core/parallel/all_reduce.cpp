#include "core/parallel/all_reduce.h"

#include "core/graph/model_impl.h"
#include "core/parallel/synchronous_strategy.h"

namespace halay {
namespace {

class AllReduce final : public SynchronousStrategy {
 public:
  explicit AllReduce(const StrategyParts& parts) : SynchronousStrategy(parts) {
    allreduce_gradients(parts);
    prepare_update(parts, model().gradients());
  }

  void finish_exchange() override {
    SynchronousStrategy::finish_exchange();
    // The parts of a split model compute its unsplit layers' gradients from the same inputs, but
    // different processors may round them differently.
    if (const Split* split = model().options().split) {
      const BufferView gradients = model().gradients();
      for (const Range run : layout_of(model()).runs(false)) {
        if (run.begin < gradients.elements)
          split->holders().broadcast(gradients.slice(run.overlap({0, gradients.elements})));
      }
    }
  }
};

/// Sums the slices shard by shard, and gives every rank all sums after the last pass.
class SlicedAllReduce final : public SynchronousStrategy {
 public:
  explicit SlicedAllReduce(const StrategyParts& parts)
      : SynchronousStrategy(parts),
        shards_(reduce_scatter_gradients(parts)),
        buckets_(parts.buckets) {
    prepare_update(parts, replicas().size() > 1 ? model().gradients() : shards_.sums().values);
  }

  void finish_exchange() override {
    SynchronousStrategy::finish_exchange();
    if (replicas().size() == 1) return;
    const BufferView gradients = model().gradients();
    for (const Range bucket : buckets_) {
      for (const Range own : shards_.shards().owned(bucket))
        model().device().copy(shards_.sums().slice(own), gradients.slice(own), Queue::kCompute);
      replicas().run(shards_.allgather(gradients, bucket));
    }
  }

 private:
  const GradientShards& shards_;
  std::vector<Range> buckets_;
};

}  // namespace

std::unique_ptr<Strategy> make_all_reduce(const StrategyParts& parts) {
  if (parts.model.options().slices > 0) return std::make_unique<SlicedAllReduce>(parts);
  return std::make_unique<AllReduce>(parts);
}

}  // namespace halay
