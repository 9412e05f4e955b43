#include "core/parallel/all_reduce.h"

#include "core/graph/model_impl.h"
#include "core/parallel/synchronous_strategy.h"

namespace halay {
namespace {

class AllReduce final : public SynchronousStrategy {
 public:
  explicit AllReduce(const StrategyParts& parts) : SynchronousStrategy(parts, parts.buckets) {}

  GradientScales begin_step(const BatchCounts& /*own*/, const BatchCounts& global) override {
    return GradientScales::of_mean(global);
  }

  bool shares_batch_statistics() const override { return true; }

  void finish_exchange() override {
    SynchronousStrategy::finish_exchange();
    // The parts of a split model compute its unsplit layers' gradients from the same inputs, but
    // different processors may round them differently.
    if (const Split* split = model().options().split) {
      for (const Range run : layout_of(model()).runs(false))
        split->holders().broadcast(model().gradients().slice(run));
    }
  }

  BufferView finish_clipping() override {
    local_update().clip();
    return local_update().norm();
  }

  void update(std::int64_t step, double learning_rate) override {
    local_update().apply(step, learning_rate);
  }

  std::vector<StateArena> state() const override {
    std::vector<StateArena> arenas{{"", model().weights()}};
    local_update().list_state(StateArena::Scope::kReplicated, arenas);
    return arenas;
  }
};

}  // namespace

std::unique_ptr<Strategy> make_all_reduce(const StrategyParts& parts) {
  return std::make_unique<AllReduce>(parts);
}

}  // namespace halay
