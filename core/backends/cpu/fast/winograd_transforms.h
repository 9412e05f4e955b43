#pragma once

#include "halay/base/range.h"
#include "halay/device/ops.h"

// Between images or filters and Winograd's points, on one thread. Every count of channels is at
// least a vector.
namespace halay::cpu {

/// A convolution's output, cut into squares of `side` pixels and numbered in reading order.
struct Tiling {
  /// 3 or 5.
  std::int64_t filter = 0;
  std::int64_t padding = 0;
  Shape input;
  Shape output;
  /// 4, or with a filter of 5 also 2.
  std::int64_t side = 4;

  std::int64_t points() const { return (side + filter - 1) * (side + filter - 1); }
  std::int64_t across() const { return divide_up(output[2], side); }
  std::int64_t per_image() const { return divide_up(output[1], side) * across(); }
  std::int64_t tiles() const { return output[0] * per_image(); }
};

/// One matrix for each point. Its rows are tiles, or a filter's outputs.
struct Planes {
  float* data = nullptr;
  std::int64_t plane_stride = 0;
  std::int64_t row_stride = 0;

  float* at(std::int64_t point, std::int64_t row = 0) const {
    return data + point * plane_stride + row * row_stride;
  }
  Planes from_row(std::int64_t row) const { return {at(0, row), plane_stride, row_stride}; }
};

/// What a tile's result goes through on its way out. Each part is optional.
struct Finish {
  const float* bias = nullptr;
  bool relu = false;
  /// Laid out as the output, which is zero wherever this is not positive.
  const float* gate = nullptr;
};

/// `blank` is a pixel of zeros, for the padding.
void transform_inputs(const Tiling& tiling, const float* input, const float* blank, Range tiles,
                      Planes to);

/// One more plane follows the points: each tile's plain sum.
void transform_gradients(const Tiling& tiling, const float* gradient, const float* blank,
                         Range tiles, Planes to);

/// `from` has only `channels`, from its column 0.
void restore_outputs(const Tiling& tiling, Planes from, Range tiles, Range channels,
                     const Finish& finish, float* output);

/// From a plane for each tap to one for each point, for `count` values: a multiple of the vector.
void transform_filters(const Tiling& tiling, Planes taps, std::int64_t count, Planes to);

/// Gives `outputs` filters of size x size x input channels.
void restore_filters(const Tiling& tiling, Planes from, std::int64_t outputs, float* filters,
                     ops::Write write);

}  // namespace halay::cpu
