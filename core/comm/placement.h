#pragma once

#include <string>

#include "core/base/cores.h"
#include "halay/comm/communicator.h"

namespace halay {

/// The thread count and the cores of one rank.
struct Placement {
  int threads = 1;
  Cores cores;
  /// If this host's cores are badly used, a message that says why and how to fix it.
  std::string advice;
};

/// Binds this rank to cores. Ranks that were given the same cores divide them, unless HALAY_BIND is
/// "none". `requested` is a thread count, or 0 to have one chosen. `local_ranks` are the ranks on
/// this host. Collective.
Placement place_rank(Communicator& world, const std::vector<int>& local_ranks, int requested);

/// Logs one line for each sequence of consecutive ranks that differ only in their cores.
/// Collective.
void log_placements(Communicator& world, const std::string& device, const Cores& cores,
                    const std::string& transport);

}  // namespace halay
