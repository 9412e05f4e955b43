#pragma once

#include <cstdint>

#include "halay/comm/communicator.h"
#include "halay/device/gpu_options.h"

namespace halay {

enum class DeviceKind : std::uint8_t { kAuto, kCpu, kCuda };

struct JobOptions {
  DeviceKind device = DeviceKind::kAuto;
  /// The CPU threads of this rank. With 0 it takes OMP_NUM_THREADS, or else its share of its cores.
  int threads = 0;
  /// How long a collective may stand still before the job fails.
  Seconds timeout = Communicator::kDefaultTimeout;
  GpuOptions gpu;
  Algorithm algorithm = Algorithm::kAuto;
};

}  // namespace halay
