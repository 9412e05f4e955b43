#pragma once

#include "halay/comm/communicator.h"
#include "halay/graph/model.h"
#include "halay/parallel/distributed_optimizer.h"

namespace halay {

/// Compares a checksum of every rank's weights. If they differ, as after a flipped bit, all ranks
/// throw an Error that names the rank that is in the minority. Collective.
void require_identical_replicas(const Model& model, const DistributedOptimizer& optimizer,
                                Communicator& group);

}  // namespace halay
