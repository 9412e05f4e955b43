#pragma once

#include "halay/models/definition.h"
#include "models/file/fields.h"

namespace halay::models {

/// Makes a layer once the data's count of classes is known.
struct LayerDraft {
  std::function<LayerPointer(std::int64_t classes)> make;
  /// The kind of data that this layer needs the model to read.
  InputKind input = InputKind::kAny;
  /// If a step of the output can depend on a later step, this is the key that prevents that.
  std::string cure_for_looking_ahead;
  /// The most steps that the layer takes, or 0 if it has no limit.
  std::int64_t context = 0;
  /// Whether the layer makes whatever shape later ones need, so that their `input` does not count.
  bool reshapes = false;
};

std::vector<std::string> layer_type_names();

/// Reads the keys of a layer whose `type` is among those names.
LayerDraft read_layer(const std::string& type, Fields& fields);

}  // namespace halay::models
