#pragma once

#include "core/device/gpu.h"
#include "halay/comm/communicator.h"

namespace halay {

/// Returns a communicator for `gpu`'s memory with the ranks of `host`, and logs how it moves data:
/// through NCCL if all ranks can use it, and otherwise through pinned host memory. A rank on a CPU
/// passes null and gets null. Collective.
std::unique_ptr<Communicator> connect_gpus(Communicator& host, Gpu* gpu, Seconds timeout);

/// The entry point of the NCCL module. Collective.
extern "C" Communicator* halay_connect_nccl(Communicator& host, Gpu& gpu, Seconds timeout);

}  // namespace halay
