#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "halay/data/schema.h"

// Errors are InputErrors without the file's name.
namespace halay::readers {

template <class Pixel>
struct BasicImage {
  /// Height x width x channels, which are 1 or 3.
  Shape shape;
  std::vector<Pixel> pixels;

  /// Sets the shape and makes room. Throws beyond 2^28 pixels.
  void allocate(std::int64_t height, std::int64_t width, std::int64_t channels);
};
using Image = BasicImage<std::uint8_t>;
using DeepImage = BasicImage<std::uint16_t>;

/// An image as its file holds it.
struct StoredImage {
  /// Its last axis has a pixel's bytes: grey or three colours, then perhaps the opacity.
  Image bytes;
  /// Whether each of those takes two bytes, the high one first.
  bool is_deep = false;
  /// Yet to be applied.
  int orientation = 1;
};

/// What an image needs of the way that its set is read. It fits in 64 bits, to travel as a number.
struct ImageTraits {
  bool has_colour = false;
  bool is_deep = false;
  bool is_transparent = false;
  /// The mean brightness of what is not transparent.
  std::uint8_t tone = 0;
  /// The largest value.
  std::uint16_t peak = 0;
  std::uint16_t padding = 0;
};

/// Whether a file that begins like this is a JPEG or a PNG.
bool is_image(std::string_view start);

/// Upright and opaque, as `schema` says. White is 255, or in a DeepImage the schema's `deep_white`.
/// A JPEG may come out scaled down, which is faster, as long as both sides keep `least_side`
/// pixels; 0 keeps its size.
template <class Pixel>
BasicImage<Pixel> decode_image(std::string_view bytes, std::int64_t least_side,
                               const Schema& schema);
Image decode_jpeg(std::string_view bytes, std::int64_t least_side);
StoredImage decode_png(std::string_view bytes);

ImageTraits inspect_image(std::string_view bytes);

/// The orientation in a JPEG's APP1 segment, from 1 (upright) to 8.
int exif_orientation(std::string_view segment);
Image turned_upright(Image image, int orientation);

/// Scales the largest centred part of `image` that has `shape`'s proportions into `result`, and
/// makes it grey or coloured.
template <class Pixel>
void fit_image(const BasicImage<Pixel>& image, const Shape& shape, std::span<Pixel> result);

}  // namespace halay::readers
