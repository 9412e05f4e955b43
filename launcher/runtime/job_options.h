#pragma once

#include <memory>

#include "halay/comm/split.h"
#include "halay/job_options.h"
#include "launcher/settings/flags.h"

namespace halay {

JobOptions job_options(const Flags& flags);

/// Returns null without --model-parallel. Collective.
std::unique_ptr<Split> split_for(const Flags& flags, Communicator& world);

}  // namespace halay
