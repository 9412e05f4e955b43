#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay::test {

/// Where a collective's buffers lie.
struct Placement {
  std::function<Buffer(std::int64_t elements, DataType type)> allocate;
  std::function<void(BufferView from, BufferView to)> copy;
};

Placement in_private_memory();
Placement in_memory_of(Communicator& group);

/// Runs every collective, with even and uneven parts, on `elements` of `type`, and compares each
/// result with one that is worked out serially. Returns the names of those that differ.
std::vector<std::string> exercise(Communicator& group, const Placement& placement, DataType type,
                                  std::int64_t elements);

/// To compare with, so that a failure shows the names.
inline const std::vector<std::string> kNoneWrong;

}  // namespace halay::test
