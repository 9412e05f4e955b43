#pragma once

#include <string>

#include "core/io/toml_file.h"
#include "models/file/fields.h"

namespace halay::models {

/// Returns a model file's `[values]`, with the changes in `list`, such as "width=256,depth=3".
toml::table read_values(Fields& file, const Path& path, const std::string& list);

}  // namespace halay::models
