#pragma once

#include <string>

#include "halay/session.h"

namespace halay {

struct ThreadPlan {
  int threads = 1;
  /// What wastes cores on this host, if anything, and how to mend it.
  std::string advice;
};

/// Sizes this rank's CPU threads from the affinity masks on its host. `requested` is 0 to have
/// them chosen. Collective.
ThreadPlan plan_threads(const Session& session, int requested);

}  // namespace halay
