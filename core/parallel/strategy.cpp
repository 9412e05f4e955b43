#include "core/parallel/strategy.h"

#include "core/base/text.h"
#include "core/graph/model_impl.h"
#include "core/parallel/all_reduce.h"
#include "core/parallel/asynchronous.h"
#include "core/parallel/local_steps.h"
#include "core/parallel/sharded.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

void refuse_impossible_pairs(const StrategyParts& parts) {
  const ModelOptions& model = parts.model.options();
  const bool shards = parts.options.shard_optimizer || model.shard_among != nullptr;
  const auto refuse = [](const std::string& cause) { throw_on_every_rank(InputError(cause)); };
  if (parts.options.sync.every > 0 && model.split != nullptr)
    refuse("ranks that take steps on their own cannot split a model");
  if (parts.options.sync.every > 0 && (shards || model.slices > 0))
    refuse("ranks that take steps on their own can use neither shards nor slices");
  if (parts.options.sync.is_asynchronous() && parts.options.compression != Compression::kNone)
    refuse("the changes of asynchronous ranks cannot be compressed");
  if (shards && model.split != nullptr) refuse("a split model's optimizer cannot be sharded");
  if (model.shard_among != nullptr && model.shard_among != &parts.group)
    refuse("a sharded model's optimizer needs the group of ModelOptions::shard_among");
  if (shards && !parts.optimizer.is_elementwise)
    refuse(
        fmt::format("optimizer {} cannot be sharded without kElementwise", parts.optimizer.name));
  if (model.slices > 0 && parts.options.compression != Compression::kNone)
    refuse("gradients in slices cannot be compressed, since the bits would depend on the hosts");
}

}  // namespace

std::unique_ptr<Strategy> make_strategy(const StrategyParts& parts) {
  refuse_impossible_pairs(parts);
  if (parts.options.sync.is_asynchronous()) return std::make_unique<AsynchronousStrategy>(parts);
  if (parts.options.sync.every > 0) return make_local_steps(parts);
  if (parameters_of(parts.model).is_sharded()) return make_sharded_parameters(parts);
  if (parts.options.shard_optimizer && parts.group.size() > 1) return make_sharded_optimizer(parts);
  return make_all_reduce(parts);
}

}  // namespace halay
