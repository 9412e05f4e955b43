#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "halay/base/shape.h"

// Errors are InputErrors without the file's name.
namespace halay::readers {

struct Image {
  /// Height x width x channels, which are 1 or 3.
  Shape shape;
  std::vector<std::uint8_t> pixels;

  /// Sets the shape and makes room. Throws beyond 2^28 pixels.
  void allocate(std::int64_t height, std::int64_t width, std::int64_t channels);
};

/// Whether a file that begins like this is a JPEG or a PNG.
bool is_image(std::string_view start);

/// Upright, in 8 bits, and without its alpha channel. A JPEG may come out scaled down, which is
/// faster, as long as both sides keep `least_side` pixels; 0 keeps its size.
Image decode_image(std::string_view bytes, std::int64_t least_side = 0);
Image decode_jpeg(std::string_view bytes, std::int64_t least_side);
Image decode_png(std::string_view bytes);

/// The orientation in a JPEG's APP1 segment, from 1 (upright) to 8.
int exif_orientation(std::string_view segment);
Image turned_upright(Image image, int orientation);

/// Scales the largest centred part of `image` that has `shape`'s proportions into `result`, and
/// makes it grey or coloured.
void fit_image(const Image& image, const Shape& shape, std::span<std::uint8_t> result);

}  // namespace halay::readers
