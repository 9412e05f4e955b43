#pragma once

#include "core/parallel/strategy.h"

namespace halay {

// In both strategies each rank takes `SyncOptions::every` steps on its own between exchanges.

/// At an exchange all ranks go on from the mean of their weights, or from an outer step towards it.
std::unique_ptr<Strategy> make_local_steps(const StrategyParts& parts);

/// At an exchange each rank and a common centre move towards each other, and ranks keep their own
/// weights.
std::unique_ptr<Strategy> make_elastic_averaging(const StrategyParts& parts);

}  // namespace halay
