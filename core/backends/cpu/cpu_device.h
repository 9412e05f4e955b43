#pragma once

#include <memory>

#include "halay/device/device.h"

namespace halay {

/// The host's processor. Every call has run by the time it returns.
std::unique_ptr<Device> make_cpu_device(int threads);

/// "oneDNN 2.6.3, kernels for AVX2".
std::string cpu_libraries();

}  // namespace halay
