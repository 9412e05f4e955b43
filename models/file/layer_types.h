#pragma once

#include "halay/models/definition.h"
#include "models/file/fields.h"

namespace halay::models {

/// Makes a layer once the data's count of classes is known.
struct LayerDraft {
  std::function<LayerPointer(std::int64_t classes)> make;
  /// The kind of data that this layer needs the model to read.
  InputKind input = InputKind::kAny;
};

std::vector<std::string> layer_type_names();

/// Reads the keys of a layer whose `type` is among those names.
LayerDraft read_layer(const std::string& type, Fields& fields);

}  // namespace halay::models
