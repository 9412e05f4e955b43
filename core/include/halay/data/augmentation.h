#pragma once

#include <span>

#include "halay/base/shape.h"

namespace halay {

class Random;

struct Augmentation {
  /// Crops at a random place after padding each side with zeros, by an eighth of the image.
  bool crop = false;
  /// Mirrors half of the images left to right.
  bool flip = false;

  /// Scales a random part of the image up to the whole, as torchvision's RandomResizedCrop does.
  /// The data set does this, in `read_cropped`, before `apply` does the rest.
  bool resized_crop = false;

  bool any() const { return crop || flip || resized_crop; }

  void apply(std::span<const float> image, const Shape& shape, const Random& random,
             std::span<float> result) const;
};

}  // namespace halay
