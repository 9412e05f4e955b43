#pragma once

#include "core/device/gpu.h"
#include "halay/comm/communicator.h"

namespace halay {

/// Extends `host` to `gpu`'s memory: through NCCL where all ranks can use it, and otherwise through
/// pinned memory. Logs which. Collective; a rank on a CPU passes null and gets null.
std::unique_ptr<Communicator> connect_gpus(Communicator& host, Gpu* gpu, Seconds timeout);

/// What the NCCL module exports. Collective.
extern "C" Communicator* halay_connect_nccl(Communicator& host, Gpu& gpu, Seconds timeout);

}  // namespace halay
