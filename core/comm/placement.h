#pragma once

#include <string>

#include "core/base/cores.h"
#include "halay/comm/communicator.h"

namespace halay {

/// Where a rank runs on its host.
struct Placement {
  int threads = 1;
  Cores cores;
  /// What wastes cores on this host, if anything, and how to mend it.
  std::string advice;
};

/// Ranks that were given the same cores divide them, and each binds itself to its part, unless
/// HALAY_BIND is "none". `requested` is a count of threads, or 0 to have it chosen. `local_ranks`
/// are those of this host. Collective.
Placement place_rank(Communicator& world, const std::vector<int>& local_ranks, int requested);

/// Logs one line for each run of ranks that differ only in their cores. Collective.
void log_placements(Communicator& world, const std::string& device, const Cores& cores,
                    const std::string& transport);

}  // namespace halay
