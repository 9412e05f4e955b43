#pragma once

#include "core/parallel/strategy.h"

namespace halay {

/// Sums the gradients over all replicas in every step, so that each applies the same update.
std::unique_ptr<Strategy> make_all_reduce(const StrategyParts& parts);

}  // namespace halay
