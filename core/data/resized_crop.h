#pragma once

#include <span>

#include "core/base/random.h"
#include "halay/base/range.h"
#include "halay/base/shape.h"

// These functions crop and scale images as torchvision does with Pillow's bilinear filter, to the
// bit.
namespace halay {

struct Box {
  Range rows;
  Range columns;
};

/// A crop, the size that it is scaled to, and the part of that which is kept.
struct ResizedCrop {
  Box source;
  std::int64_t height;
  std::int64_t width;
  Box kept;

  /// As RandomResizedCrop does, this takes 8% to 100% of the image, at an aspect ratio from 3:4 to
  /// 4:3.
  static ResizedCrop random(const Shape& image, const Shape& sample, const Random& random);

  /// As Resize and CenterCrop do, this keeps the centre, which is `fraction` of the shorter side.
  static ResizedCrop central(const Shape& image, const Shape& sample, double fraction);

  /// `Pixel` is float, or an unsigned integer of 8 or 16 bits.
  template <class Pixel>
  std::vector<Pixel> apply(std::span<const Pixel> pixels, const Shape& image) const;
};

}  // namespace halay
