#pragma once

#include <functional>

#include "halay/device/device.h"

namespace halay::test {

/// Calls `body` with each form of the device under test. The CPU has one for each instruction set
/// that this machine runs, and one with three threads.
void for_each_device(const std::function<void(Device&)>& body);

}  // namespace halay::test
