#include "core/parallel/sharded.h"

#include "core/graph/model_impl.h"
#include "core/parallel/synchronous_strategy.h"

namespace halay {
namespace {

class ShardedOptimizer final : public SynchronousStrategy {
 public:
  explicit ShardedOptimizer(const StrategyParts& parts)
      : SynchronousStrategy(parts),
        shards_(reduce_scatter_gradients(parts)),
        buckets_(parts.buckets) {
    prepare_update(parts, shards_.sums(), &shards_.shards());
    // A group finishes its collectives in order, so the small ones between two steps would wait for
    // all weights. Those of the host do not wait for a GPU's.
    if (!parts.any_gpu && replicas().allows_threads())
      weights_group_ = replicas().split(0, replicas().rank());
  }

  ~ShardedOptimizer() override {
    try {
      parameters_of(model()).await_weights(0);
    } catch (const Error&) {
      parameters_of(model()).forget_expected_weights();
    }
  }

  void after_update(std::int64_t /*step*/) override {
    Communicator& group = weights_group_ ? *weights_group_ : replicas();
    const BufferView weights = model().weights();
    // The first layers lie at the arena's end.
    for (auto bucket = buckets_.rbegin(); bucket != buckets_.rend(); ++bucket)
      parameters_of(model()).expect_weights(*bucket,
                                            group.start(shards_.allgather(weights, *bucket)));
  }

 private:
  const GradientShards& shards_;
  std::vector<Range> buckets_;
  std::unique_ptr<Communicator> weights_group_;
};

class ShardedParameters final : public SynchronousStrategy {
 public:
  explicit ShardedParameters(const StrategyParts& parts) : SynchronousStrategy(parts) {
    ParameterStore& parameters = parameters_of(model());
    parameters.compression = parts.options.compression;
    prepare_update(parts, parameters.gradients(), parameters.gradients().shards);
  }
};

}  // namespace

std::unique_ptr<Strategy> make_sharded_optimizer(const StrategyParts& parts) {
  return std::make_unique<ShardedOptimizer>(parts);
}

std::unique_ptr<Strategy> make_sharded_parameters(const StrategyParts& parts) {
  return std::make_unique<ShardedParameters>(parts);
}

}  // namespace halay
