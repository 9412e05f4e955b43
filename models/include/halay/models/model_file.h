#pragma once

#include "halay/base/path.h"
#include "halay/models/definition.h"

namespace halay::models {

/// Reads a TOML file of layers and a recipe; docs/models.md has the format. Mistakes throw an
/// InputError that names the line: here, or from `build` if they depend on the data's shape.
Definition read_model_file(const Path& path);

/// Parses a model file's text. `path` appears in messages, and names a model that has no name.
Definition parse_model_file(const std::string& text, const Path& path,
                            const std::string& changed_values = "");

/// Returns the model with the changes in a list such as "width=256,depth=3". Throws InputError.
Definition with_values(const Definition& model, const std::string& list);

}  // namespace halay::models
