#pragma once

#include <memory>

#include "halay/device/device.h"

namespace halay {

/// Makes a device that computes on the host's CPU. It is synchronous: each call finishes its work
/// before it returns.
std::unique_ptr<Device> make_cpu_device(int threads);

/// Describes the CPU libraries in use, such as "oneDNN 2.6.3, kernels for AVX2".
std::string cpu_libraries();

}  // namespace halay
