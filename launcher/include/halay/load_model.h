#pragma once

#include "halay/context.h"
#include "halay/data/open.h"
#include "halay/graph/model.h"

namespace halay {

struct LoadedModel {
  Model model;
  /// This has the sample's shape, the names of the classes, and how inputs and targets are scaled.
  Schema schema;
  /// With these options, `open_inputs` and `open_test_data` read data as the model's own was read.
  DataOptions reading;
};

/// Loads a model that `halay train` can build from its weights alone. `path` is a weights file, a
/// checkpoint, a run folder or a Hugging Face folder, and only rank 0 reads it. For a graph of your
/// own, build it and call `load_weights`. Throws InputError if the file does not describe its
/// model. Collective.
LoadedModel load_model(const Path& path, const Context& job);

}  // namespace halay
