#pragma once

#include "halay/parallel/sync_options.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Returns the options that --sync-every, --sync and --max-staleness ask for.
SyncOptions sync_choice(const Flags& flags);

inline bool is_asynchronous(const Flags& flags) { return sync_choice(flags).is_asynchronous(); }

/// Returns what --sync multiplies the default learning rate by on this many ranks.
double rate_factor(const Flags& flags, int ranks);

}  // namespace halay
