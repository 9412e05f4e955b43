#pragma once

#include "launcher/search/space.h"

namespace halay::search {

/// What a sampler may know of the trials so far.
struct Observations {
  /// The trials with a score, best first.
  std::vector<const Candidate*> ranked;
  /// The trials that have failed, or whose score is not yet known.
  std::vector<const Candidate*> unscored;
};

/// Returns the next candidate of a tree-structured Parzen estimator (Bergstra et al., 2011). It
/// fits one density to the best trials and one to all others, draws from the first, and takes the
/// draw at which their ratio is highest. The result is a pure function of the arguments, and is not
/// among `taken`.
std::optional<Candidate> suggest_by_tpe(const Space& space, const Observations& observations,
                                        const std::set<Candidate>& taken, const Random& random);

}  // namespace halay::search
