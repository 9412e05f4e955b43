#pragma once

#include <memory>

#include "halay/session.h"
#include "launcher/search/trials.h"

namespace halay::search {

/// Reads the space and the models of a search that trains as `train` does. The session and the
/// flags outlive the result. Collective.
std::unique_ptr<Trials> make_model_trials(const std::shared_ptr<Session>& session,
                                          const Flags& flags);

}  // namespace halay::search
