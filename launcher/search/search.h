#pragma once

#include <memory>

#include "halay/session.h"
#include "launcher/settings/flags.h"

namespace halay::search {

/// Runs or resumes the search that `flags` describe, and returns the flags that train its winner.
/// The operands, if there are any, are the trials' command. Collective.
Flags run_search(const std::shared_ptr<Session>& session, const Flags& flags);

}  // namespace halay::search
