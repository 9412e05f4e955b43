#pragma once

#include <vector>

#include "halay/base/clock.h"
#include "launcher/search/space.h"
#include "launcher/search/task.h"

namespace halay::search {

/// Returns the flags of `search` that `train` does not have.
FlagGroup search_flags();

/// Returns the given flags that belong to `train`. Throws InputError for one that a model's trials
/// cannot follow.
Flags training_part(const Flags& flags);
/// Throws InputError for a flag that means nothing to a command's trials.
void require_command_flags(const Flags& flags);

/// Returns the flags of `training` that are part of a trial's identity.
Flags trial_flags(const Flags& training);
/// Returns the other flags of `training`.
Flags without_trial_flags(Flags training);

/// Throws InputError unless the job's `ranks` divide into groups.
int ranks_per_trial(const Flags& flags, int ranks);

/// How a launch chooses its trials.
struct Plan {
  enum class Sampler : std::uint8_t {
    /// `candidates` are all the trials.
    kList,
    /// These two draw up to `limit` trials one by one, and `candidates` are only examples.
    kRandom,
    kTpe
  };

  Sampler sampler = Sampler::kList;
  std::vector<Candidate> candidates;
  std::int64_t limit = 0;
  /// No trial starts once all launches together have taken this long.
  std::optional<Seconds> time_budget;
  Rules rules;
};

Plan choose_plan(const Space& space, const Flags& flags);

}  // namespace halay::search
