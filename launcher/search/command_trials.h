#pragma once

#include <memory>

#include "halay/session.h"
#include "launcher/search/trials.h"

namespace halay::search {

/// Reads the space of a search whose trials run the command in the operands of `flags`. The session
/// and the flags outlive the result. Collective.
std::unique_ptr<Trials> make_command_trials(const std::shared_ptr<Session>& session,
                                            const Flags& flags);

}  // namespace halay::search
