#pragma once

#include "core/parallel/strategy.h"

namespace halay {

/// Returns the strategy of `SyncOptions::method`, in which each rank takes `SyncOptions::every`
/// steps on its own between exchanges.
std::unique_ptr<Strategy> make_local_steps(const StrategyParts& parts);

}  // namespace halay
