#pragma once

#include <mutex>

#include "halay/comm/communicator.h"

namespace halay::collectives {

/// Returns once every rank of `group` holds its process's one turn on the GPU. Collective.
///
/// NCCL deadlocks if two ranks start the operations of two communicators in different orders. Each
/// process set has its own thread, so they take turns. The ranks of all groups must be in one
/// order.
std::unique_lock<std::mutex> lock_gpu(Communicator& group);

}  // namespace halay::collectives
