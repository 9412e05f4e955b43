#pragma once

#include <string>

#include "launcher/runtime/saved_model.h"

// Python holds a model as the bytes of a safetensors file that describes the model and its data.
namespace halay::python {

struct WeightOptions {
  /// These two describe weights that halay did not write, which must be those of an image model.
  /// An empty shape stands for the model's usual size, in colour.
  std::string model;
  Shape image;
  /// If this is above 0, it replaces `PixelFormat::crop_fraction`.
  double crop_fraction = 0;
};

/// Reads a weights file, a checkpoint, a run folder or a Hugging Face folder. Throws InputError.
std::string pack_weights(const Path& path, const WeightOptions& options);

/// The result always has a schema.
SavedWeights unpack_weights(std::string bytes);

}  // namespace halay::python
