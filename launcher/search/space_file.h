#pragma once

#include "halay/base/path.h"
#include "launcher/search/space.h"

namespace halay::search {

// Both readers throw an InputError that names the line of a mistake.

/// Reads a space whose keys are flags of `train` and values of the model file. `base` has the
/// search's own flags. With `implies_conditions`, a key such as momentum is given only to the
/// trials on which it has an effect.
Space read_model_space(const Path& path, const Flags& base, bool implies_conditions);

/// Reads a space whose keys mean something only to a command.
Space read_command_space(const Path& path);

}  // namespace halay::search
