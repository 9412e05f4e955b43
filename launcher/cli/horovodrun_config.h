#pragma once

#include "halay/base/path.h"
#include "launcher/settings/flags.h"

namespace halay::cli {

/// Returns the flags of `groups` that horovodrun's YAML file sets. Throws an InputError that names
/// `path` and the line.
Flags parse_horovodrun_config(const std::string& text, const Path& path,
                              const std::vector<FlagGroup>& groups);

}  // namespace halay::cli
