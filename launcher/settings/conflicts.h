#pragma once

#include "launcher/settings/flags.h"

// These functions throw an InputError that names settings which cannot be combined.
namespace halay {

/// Checks the flags that a new run was given.
void check_new_run(const Flags& flags);

/// Checks the settings of any launch, with their defaults and a stored run's values filled in.
void refuse_impossible_pairs(const Flags& settings);

}  // namespace halay
