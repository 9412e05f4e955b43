#pragma once

#include <memory>
#include <optional>

#include "halay/comm/communicator.h"

namespace halay {

/// Zeroed memory that the ranks of one host share. It has no name, so nothing is left behind, and
/// the size of /dev/shm does not limit it.
struct HostMemory {
  /// Null if it did not fit.
  std::shared_ptr<std::byte> data;
  /// This rank's place among those that share it. A rank that cannot reach the others' has its own.
  int index = 0;
  int sharers = 1;
};

/// Without `limit_bytes`, the limit is half of the host's free memory. Collective.
HostMemory share_on_host(Communicator& group, std::int64_t bytes,
                         std::optional<std::int64_t> limit_bytes);

}  // namespace halay
