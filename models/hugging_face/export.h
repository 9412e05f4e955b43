#pragma once

#include "halay/base/tensor.h"
#include "halay/models/definition.h"

namespace halay::models::hugging_face {

/// Writes a folder that `from_pretrained` loads, for a model that was trained on data of `schema`.
/// Throws InputError, and writes nothing, if the model has no Hugging Face type, if `weights` from
/// the file `origin` are not its own, or if `folder` is not new or empty.
void write_folder(const Path& folder, const Definition& model, const Schema& schema,
                  NamedTensors weights, const Path& origin);

}  // namespace halay::models::hugging_face
