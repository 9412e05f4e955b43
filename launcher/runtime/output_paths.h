#pragma once

#include "launcher/settings/flags.h"

namespace halay {

/// Throws InputError if the file that flag `name` writes would replace something that the command
/// reads, lies among its images, holds weights, or is part of a run. Does nothing without that
/// flag.
void refuse_harmful_output(const Flags& flags, const std::string& name);

}  // namespace halay
