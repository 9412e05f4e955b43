#pragma once

#include <memory>
#include <optional>

#include "halay/comm/communicator.h"

namespace halay {

/// Zeroed memory that the ranks of one host share. It is an anonymous file, so nothing is left
/// behind, and the size of /dev/shm does not limit it.
struct HostMemory {
  /// This is null if the memory would exceed the limit.
  std::shared_ptr<std::byte> data;
  /// This rank's index among the ranks that share the memory. A rank that cannot map the shared
  /// memory gets private memory, and is its only sharer.
  int index = 0;
  int sharers = 1;
};

/// Returns the sum of `own` over the ranks on this host. Collective.
std::int64_t sum_on_host(Communicator& group, std::int64_t own);

/// Without `limit_bytes`, the limit is half of the host's free memory. Collective.
HostMemory share_on_host(Communicator& group, std::int64_t bytes,
                         std::optional<std::int64_t> limit_bytes);

}  // namespace halay
