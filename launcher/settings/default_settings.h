#pragma once

#include "halay/models/definition.h"
#include "launcher/settings/flags.h"

namespace halay {

/// A default for every setting that decides a run's result, to go with the `flags` that are given.
/// `initial` is that of the weights that the run starts from. Throws InputError for flags that
/// cannot be combined.
Flags default_settings(const Flags& flags, const models::Recipe& recipe, int ranks,
                       const std::optional<Schema>& initial, std::int64_t format);

}  // namespace halay
