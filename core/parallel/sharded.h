#pragma once

#include "core/parallel/strategy.h"

namespace halay {

/// Each rank keeps the optimizer's state of its shards alone, updates those, and sends the new
/// weights to the others.
std::unique_ptr<Strategy> make_sharded_optimizer(const StrategyParts& parts);

/// Each rank updates its shards of a model with `ModelOptions::shard_among`, whose passes gather
/// the weights and sum the gradients themselves.
std::unique_ptr<Strategy> make_sharded_parameters(const StrategyParts& parts);

}  // namespace halay
