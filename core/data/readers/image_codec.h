#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "halay/data/schema.h"

// This header decodes JPEG and PNG images. Its InputErrors do not name the file.
namespace halay::readers {

template <class Pixel>
struct BasicImage {
  /// The shape is height x width x channels, with 1 or 3 channels.
  Shape shape;
  std::vector<Pixel> pixels;

  /// Sets the shape and resizes `pixels`. Throws InputError for more than 2^28 pixels.
  void allocate(std::int64_t height, std::int64_t width, std::int64_t channels);
};
using Image = BasicImage<std::uint8_t>;
using DeepImage = BasicImage<std::uint16_t>;

/// A decoded image, still with its file's bit depth, alpha channel and orientation.
struct StoredImage {
  /// The last axis holds one pixel's bytes: a grey value or three colours, and then any alpha
  /// value.
  Image bytes;
  /// If true, each value takes two bytes, in big-endian order.
  bool is_deep = false;
  /// The EXIF orientation, which has not been applied to `bytes` yet.
  int orientation = 1;
};

/// The properties of an image that decide how its data set must be read. The struct fits in 64
/// bits, so that ranks can exchange it as one integer.
struct ImageTraits {
  bool has_colour = false;
  bool is_deep = false;
  bool is_transparent = false;
  /// The mean brightness of the pixels that are not transparent.
  std::uint8_t brightness = 0;
  /// The largest value in any colour channel.
  std::uint16_t peak = 0;
  std::uint16_t padding = 0;
};

/// Returns whether a file that begins with the bytes `start` is a JPEG or a PNG.
bool is_image(std::string_view start);

/// Decodes an image, applies its orientation, and blends transparent pixels with `schema`'s
/// background. White is 255, or the schema's `deep_white` in a DeepImage. For speed, a JPEG may be
/// scaled down as long as both sides keep `least_side` pixels. A `least_side` of 0 keeps the size.
template <class Pixel>
BasicImage<Pixel> decode_image(std::string_view bytes, std::int64_t least_side,
                               const Schema& schema);
Image decode_jpeg(std::string_view bytes, std::int64_t least_side);
StoredImage decode_png(std::string_view bytes);

ImageTraits inspect_image(std::string_view bytes);

/// Returns the EXIF orientation in a JPEG's APP1 segment. Valid values run from 1 (upright) to 8.
/// Returns 1 if the segment has no orientation, or is too damaged to read.
int exif_orientation(std::string_view segment);
Image turned_upright(Image image, int orientation);

/// Crops the centre of `image` to `shape`'s aspect ratio, scales it into `result`, and converts it
/// to `shape`'s number of channels.
template <class Pixel>
void fit_image(const BasicImage<Pixel>& image, const Shape& shape, std::span<Pixel> result);

}  // namespace halay::readers
