#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay::test {

/// Allocates and copies a test's buffers in one kind of memory.
struct Placement {
  std::function<Buffer(std::int64_t elements, DataType type)> allocate;
  std::function<void(BufferView from, BufferView to)> copy;
};

Placement in_private_memory();
Placement in_memory_of(Communicator& group);

/// Runs every collective, with even and uneven parts, on `elements` of `type`, and compares each
/// result with a serial computation. Returns the names of the collectives that were wrong.
std::vector<std::string> exercise(Communicator& group, const Placement& placement, DataType type,
                                  std::int64_t elements);

/// Tests compare the result of `exercise` with this, so that a failure prints the names.
inline const std::vector<std::string> kNoneWrong;

}  // namespace halay::test
