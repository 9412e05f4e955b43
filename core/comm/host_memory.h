#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/base/files.h"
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

/// Returns the ranks on this rank's host, in order.
std::vector<int> ranks_on_host(const Communicator& group);

/// Returns the sum of `own` over the ranks on this host. Collective.
std::int64_t sum_on_host(Communicator& group, std::int64_t own);

/// Without `limit_bytes`, the limit is half of the host's free memory. Collective.
HostMemory share_on_host(Communicator& group, std::int64_t bytes,
                         std::optional<std::int64_t> limit_bytes);

/// Returns a copy of `bytes` that the ranks of this host share, or null if there is nobody to share
/// it with, or no room. All ranks give the same bytes. Collective.
std::shared_ptr<std::byte> copy_to_host_memory(Communicator& group,
                                               std::span<const std::byte> bytes);

/// Returns a nameless file in the temporary folder, which the ranks of this host share. Returns
/// nothing if `bytes` are over half of that disk's free space, or if this rank cannot open it.
/// Collective.
std::optional<File> share_file_on_host(Communicator& group, std::int64_t bytes);

}  // namespace halay
