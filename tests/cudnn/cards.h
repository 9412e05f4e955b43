#pragma once

#include <array>
#include <string>

#include "core/base/text.h"

namespace halay::test {

/// A GPU as cuDNN plans for it without a device. Only the H100's values are from a real card.
struct Card {
  const char* name;
  int capability;
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int shared_kib_per_block;
  int cache_mib;

  /// cuDNN requires all of these fields.
  std::string description() const {
    return fmt::format(
        R"({{"deviceVer":{},"driverVer":13000,"deviceName":"NVIDIA {}","cudaDeviceId":0,)"
        R"("pciDeviceId":0,"isTccDriver":0,"supportCoopLaunch":1,"multiProcessorCount":{},)"
        R"("warpSize":32,"maxCtasPerSM":{},"maxThreadsPerSM":{},"maxThreadsPerBlock":1024,)"
        R"("maxBlockSize":[1024,1024,64],"maxGridSize":[2147483647,65535,65535],)"
        R"("regsPerBlock":65536,"maxRegistersPerSM":65536,"smClockRateKHz":1980000,)"
        R"("memClockRateKHz":2619000,"l2CacheSize":{},"totalGlobalMem":85017493504,)"
        R"("maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":{},)"
        R"("reservedSharedMemoryPerBlock":1024}})",
        10 * capability, name, multiprocessors, blocks_per_multiprocessor,
        threads_per_multiprocessor, cache_mib << 20, shared_kib_per_block << 10);
  }
};

inline constexpr Card kH100{"H100", 90, 132, 2048, 32, 227, 50};

inline constexpr std::array kCards{
    Card{"A100", 80, 108, 2048, 32, 163, 40},   Card{"A40", 86, 84, 1536, 16, 99, 6},
    Card{"L40S", 89, 142, 1536, 24, 99, 96},    kH100,
    Card{"B200", 100, 148, 2048, 32, 227, 126}, Card{"RTX 5090", 120, 170, 1536, 24, 99, 96}};

}  // namespace halay::test
