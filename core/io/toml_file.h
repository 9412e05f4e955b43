#pragma once

#include <toml++/toml.h>

#include <string>

#include "core/base/files.h"

// Only source files include this, which keeps toml++ out of users' builds.
namespace halay {

/// The text of a settings file of at most 1 MiB, as UTF-8.
std::string read_settings_text(const Path& path);

/// Throws an InputError that names `path`, where the text came from, and the line.
toml::table parse_toml(const std::string& text, const Path& path);

}  // namespace halay
