#pragma once

#include "halay/comm/communicator.h"
#include "launcher/search/coordinator.h"

namespace halay::search {

struct DispatchParts {
  /// This has all ranks, and takes host memory. Each `ranks_per_trial` neighbours form a group.
  Communicator& world;
  int ranks_per_trial = 1;
  Trials& trials;
  /// This rank's --out.
  Path out;
  /// This is null on every rank but 0.
  Coordinator* coordinator = nullptr;
};

/// Gives each group the next task as it comes free, until there are none. Once `stop_requested` on
/// any rank, it lets the running tasks save and throws Stopped. Collective.
///
/// Tasks run on a thread of their own. The calling threads of all ranks meet many times a second,
/// whether their group has work or not. So rank 0 deals while it trains, and a rank that waits is
/// never taken for one that is lost.
///
/// A group whose rank 0 cannot see the search's folder works in a temporary one. A run's files then
/// travel with its order and its last report.
void dispatch(const DispatchParts& parts);

}  // namespace halay::search
