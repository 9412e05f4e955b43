#pragma once

#include "halay/models/definition.h"
#include "models/file/fields.h"

namespace halay::models {

/// A layer that may still wait for the data's class count.
struct LayerDraft {
  std::function<LayerPointer(std::int64_t classes)> make;
  /// What the model's data must be, if this layer tells.
  InputKind input = InputKind::kAny;
};

std::vector<std::string> layer_type_names();

/// Reads the keys of a layer whose `type` is among those names.
LayerDraft read_layer(const std::string& type, Fields& fields);

}  // namespace halay::models
