#pragma once

#include <vector>

#include "launcher/search/halving_scheduler.h"
#include "launcher/search/space.h"

namespace halay::search {

/// Returns the flags of `search` that `train` does not have.
FlagGroup search_flags();

/// Returns the given flags that belong to `train`. Throws InputError for one that trials cannot
/// follow.
Flags training_part(const Flags& flags);

/// Returns the flags of `training` that are part of a trial's identity.
Flags trial_flags(const Flags& training);
/// Returns the other flags of `training`.
Flags without_trial_flags(Flags training);

std::vector<Candidate> choose_candidates(const Space& space, const Flags& flags);

HalvingScheduler::Rules choose_rules(const Flags& flags, std::int64_t trials);

}  // namespace halay::search
