#pragma once

#include <functional>

#include "launcher/search/halving_scheduler.h"
#include "launcher/search/trials.h"

namespace halay::search {

struct DispatchParts {
  /// This has all ranks, and takes host memory. Each `ranks_per_trial` neighbours form a group.
  Communicator& world;
  int ranks_per_trial = 1;
  TrialRunner& runner;
  std::function<Trial(std::int64_t)> trial;
  /// Only rank 0 uses these two.
  HalvingScheduler* scheduler = nullptr;
  std::function<void(const FoldTask&, const TaskResult&)> on_result;
};

/// Gives each group the next task as it comes free, until there are none. Throws Stopped once
/// `stop_requested` on any rank. Collective.
///
/// Tasks run on a thread of their own. The calling threads of all ranks meet many times a second,
/// whether their group has work or not. So rank 0 deals while it trains, and a rank that waits is
/// never taken for one that is lost.
void dispatch(const DispatchParts& parts);

}  // namespace halay::search
