#pragma once

#include "core/base/files.h"
#include "launcher/settings/flags.h"

namespace halay {

/// Reads a TOML file whose keys are flags' names. Throws an InputError that gives the line.
Flags parse_config(const std::string& text, const Path& path, const std::vector<FlagGroup>& groups);

/// Returns the text of a config file that gives these flags.
std::string config_text(const Flags& flags);

}  // namespace halay
