#pragma once

#include <vector>

#include "launcher/search/halving_scheduler.h"
#include "launcher/search/space.h"

namespace halay::search {

/// Those that `train` does not have.
FlagGroup search_flags();

/// All the others. Throws InputError for one that trials cannot follow.
Flags training_part(const Flags& flags);

/// Those of `training` that say what is trained, and how, as opposed to where.
Flags recipe_part(const Flags& training);
/// The rest.
Flags without_recipe(Flags training);

std::vector<Candidate> choose_candidates(const Space& space, const Flags& flags);

HalvingScheduler::Rules choose_rules(const Flags& flags, std::int64_t trials);

}  // namespace halay::search
