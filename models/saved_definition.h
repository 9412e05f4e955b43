#pragma once

#include <string>

#include "halay/base/tensor.h"
#include "halay/models/definition.h"

namespace halay::models {

// Weights carry their model file or their folder's config in their metadata, so that they can be
// used with no other file.

/// Returns the entries that describe `model`.
Metadata metadata_of(const Definition& model);

/// Returns the `Definition::companions` that are saved in `metadata`.
Metadata saved_companions(const Metadata& metadata);

/// Returns whether `metadata` has the config of a Hugging Face folder.
bool has_saved_config(const Metadata& metadata);

/// Returns the `--set` list that is saved in `metadata`.
std::string saved_values(const Metadata& metadata);

/// Returns the model that the weights at `path` were saved for, without those values. `name` is the
/// model's name in that file. Throws InputError if the file does not describe its model.
Definition saved_definition(const std::string& name, const Metadata& metadata, const Path& path);

}  // namespace halay::models
