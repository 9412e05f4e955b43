#pragma once

#include <mutex>

#include "halay/comm/communicator.h"

namespace halay::collectives {

/// Returns once every rank of `group` holds its process's GPU lock. Collective.
///
/// NCCL deadlocks if two ranks start the operations of two communicators in different orders. Each
/// process set has its own thread, so this lock serialises them. All groups must order their ranks
/// in the same way.
std::unique_lock<std::mutex> lock_gpu(Communicator& group);

}  // namespace halay::collectives
