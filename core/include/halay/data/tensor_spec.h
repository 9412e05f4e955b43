#pragma once

#include <cstdint>
#include <string>

#include "halay/base/data_type.h"
#include "halay/base/shape.h"

namespace halay {

/// Describes one named tensor of a sample. A model finds its inputs and targets by their names.
struct TensorSpec {
  /// The name of a graph's input, unless the graph gives it another.
  static constexpr const char* kInput = "input";
  /// The name of the built-in losses' target.
  static constexpr const char* kTarget = "target";
  /// A tensor of this name weighs the loss's terms, and a weight of 0 masks a term. Its shape is a
  /// prefix of the terms' shape, so `{}` gives one weight for each sample.
  static constexpr const char* kWeight = "weight";

  std::string name;
  /// The shape for one sample. `{}` is a single value.
  Shape shape;
  /// Data may be uint8, int32, int64 or float32, and is cast to the float32 or int32 that the model
  /// asks for.
  DataType type = DataType::kFloat32;
  /// If this is above 0, every value is a class or an id below it.
  std::int64_t classes = 0;
};

}  // namespace halay
