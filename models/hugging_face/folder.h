#pragma once

#include <vector>

#include "halay/base/tensor.h"
#include "halay/models/definition.h"

// These functions read a Hugging Face folder, and throw InputError.
namespace halay::models::hugging_face {

/// Returns whether `path` is a folder with a `config.json`.
bool is_model_folder(const Path& path);

/// Reads all but the weights.
Definition read_folder(const Path& folder);

/// Returns the safetensors file, or the files that the folder's index lists.
std::vector<Path> weight_files(const Path& folder);

/// Opens the weights, and leaves large tensors in their files.
NamedTensors open_weights(const Path& folder);

/// Gives tensors from the hub the names that the graph of `model` has, and drops those that hold no
/// weights of it. A model without a Hugging Face type keeps all as they are.
void adopt_names(const Definition& model, NamedTensors& tensors);

/// Returns the text of a small file in `folder`, or "" if there is no such file.
std::string read_optional(const Path& folder, const std::string& name);

}  // namespace halay::models::hugging_face
