#pragma once

#include <cstdint>

#include "halay/base/range.h"

// Matrix products on one thread, for the other kernels to build on. A few rows of the result, a
// panel wide, stay in registers while the whole depth goes by. A panel is some vectors of columns;
// the last vector of all ends at the last column, so it may overlap the one before it.
namespace halay::cpu {

/// The floats in a vector. Every product needs at least as many columns.
std::int64_t vector_lanes();

/// The columns of a whole panel.
std::int64_t panel_columns();

/// Block `index` of some columns, cut into `blocks` at whole panels; at most `column_panels` of
/// them.
Range column_block(std::int64_t columns, std::int64_t blocks, std::int64_t index);
std::int64_t column_panels(std::int64_t columns);

/// One of the two strides is 1.
struct Matrix {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// Copies `matrix` panel by panel. Each row takes its columns, rounded up to whole vectors.
void pack(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed);

/// So many `lines` of `length` elements.
struct Block {
  const float* data = nullptr;
  std::int64_t length = 0;
  std::int64_t lines = 0;
  std::int64_t stride = 0;
};

/// result = start + left x right.
struct Product {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  Matrix left;
  /// With a row stride of 0, what `pack` made.
  Matrix right;
  float* result = nullptr;
  std::int64_t result_stride = 0;
  /// Null for zero. It may be the result, or with a row stride of 0 a bias.
  Matrix start;
  /// What the caller reads next. It is fetched into the cache during the arithmetic.
  Block upcoming;

  void run() const;
};

}  // namespace halay::cpu
