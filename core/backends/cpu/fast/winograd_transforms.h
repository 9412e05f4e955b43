#pragma once

#include "halay/base/range.h"
#include "halay/device/ops.h"

// These single-threaded functions transform images and filters to Winograd's points and back. Every
// channel count must be at least one SIMD vector.
namespace halay::cpu {

/// Cuts a convolution's output into square tiles of `side` pixels.
struct Tiling {
  /// The filter's height and width, which is 3 or 5.
  std::int64_t filter = 0;
  std::int64_t padding = 0;
  Shape input;
  Shape output;
  /// A tile's side is 4. With a 5x5 filter it may also be 2.
  std::int64_t side = 4;
  /// Whether images and filters are rounded to bfloat16 as they are read. The points stay float32,
  /// since the transforms would magnify their rounding.
  bool bf16 = false;

  std::int64_t points() const { return (side + filter - 1) * (side + filter - 1); }
  std::int64_t across() const { return divide_up(output[2], side); }
  std::int64_t down() const { return divide_up(output[1], side); }
  std::int64_t per_image() const { return down() * across(); }
  std::int64_t tiles() const { return output[0] * per_image(); }

  /// Whether there are fewer tiles than filters. Tiles are then numbered by row, column and image,
  /// and otherwise by image, row and column.
  bool has_few_tiles() const { return tiles() < output[3]; }

  /// Along each axis, the last point adds only to a tile's last pixel. These return how many rows
  /// or columns of tiles need a point, which those that stick out of the image may not.
  std::int64_t down_at(std::int64_t point) const {
    return point / (side + filter - 1) == side + filter - 2
               ? std::max<std::int64_t>(output[1] / side, 1)
               : down();
  }
  std::int64_t across_at(std::int64_t point) const {
    return point % (side + filter - 1) == side + filter - 2 ? output[2] / side : across();
  }
};

/// One matrix for each Winograd point. A row stands for a tile, or for an output channel's filter.
struct Planes {
  float* data = nullptr;
  std::int64_t plane_stride = 0;
  std::int64_t row_stride = 0;

  float* at(std::int64_t point, std::int64_t row = 0) const {
    return data + point * plane_stride + row * row_stride;
  }
  Planes from_row(std::int64_t row) const { return {at(0, row), plane_stride, row_stride}; }
};

/// The operations that are applied to a tile's result as it is stored. Each is optional.
struct Epilogue {
  const float* bias = nullptr;
  bool relu = false;
  /// `gate` has the output's layout. The output is set to zero wherever `gate` is not positive.
  const float* gate = nullptr;
};

/// `zero_pixel` points to one pixel of zeros, which is read in place of the padding.
void transform_inputs(const Tiling& tiling, const float* input, const float* zero_pixel,
                      Range tiles, Planes to);

/// Also writes one extra plane after the points. It holds the sum of each tile, for the bias
/// gradient.
void transform_gradients(const Tiling& tiling, const float* gradient, const float* zero_pixel,
                         Range tiles, Planes to);

/// `from` holds only the columns of `channels`, starting at its column 0.
void restore_outputs(const Tiling& tiling, Planes from, Range tiles, Range channels,
                     const Epilogue& epilogue, float* output);

/// Transforms one plane for each filter tap into one plane for each point. A plane has `count`
/// values, which must be a multiple of the vector length.
void transform_filters(const Tiling& tiling, Planes taps, std::int64_t count, Planes to);

/// Transforms back to `outputs` filters, each of shape size x size x input channels.
void restore_filters(const Tiling& tiling, Planes from, std::int64_t outputs, float* filters,
                     ops::Write write);

}  // namespace halay::cpu
