#pragma once

#include "halay/base/path.h"
#include "halay/graph/model.h"

namespace halay {

// A model's weights are saved as a safetensors file, in PyTorch's names and layouts.

void save_weights(const Path& path, const Model& model);
/// Only rank 0 writes. A split or sharded model must be saved with this form. Collective.
void save_weights(const Path& path, const Model& model, Communicator& group);

/// Loads a weights file or a checkpoint. Throws InputError, and changes nothing, unless the tensors
/// fit. The model gains the metadata that it does not set itself, such as the names of the classes.
void load_weights(const Path& path, Model& model);

}  // namespace halay
