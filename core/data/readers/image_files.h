#pragma once

#include "halay/data/open.h"

namespace halay::readers {

/// Image files, by their paths within one folder.
struct ImageFiles {
  Path root;
  std::vector<std::string> names;
};

/// The shape that suits them, judged from up to 512 that are evenly spread: their commonest size,
/// and one channel if all of those are grey.
Shape choose_image_shape(const ImageFiles& files, const DataOptions& options);

/// Decodes a file at each read, unless the set has been cached.
DatasetPointer image_samples(ImageFiles files, Shape shape);

}  // namespace halay::readers
