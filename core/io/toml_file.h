#pragma once

#include <toml++/toml.h>

#include <string>

#include "core/base/files.h"

// No public header may include this one, so that users' builds do not need toml++.
namespace halay {

/// Reads a settings file of at most 1 MiB, and returns its text as UTF-8.
std::string read_settings_text(const Path& path);

/// Parses `text`, which was read from `path`. Throws an InputError that names the file and the
/// line.
toml::table parse_toml(const std::string& text, const Path& path);

}  // namespace halay
