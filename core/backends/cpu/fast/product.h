#pragma once

#include <cstdint>

#include "halay/base/range.h"
#include "halay/device/kernel.h"

// These single-threaded matrix products are the base of the other kernels. A panel is a group of
// columns that is a few vectors wide. A few rows of one panel of the result stay in registers
// during the whole loop over the inner dimension, which is called the depth. The last vector of the
// last panel ends at the last column, so it may overlap the vector before it.
//
// With `pairs`, packing rounds the factors to bfloat16 and puts two neighbouring steps of the depth
// into each word. The product then takes half as many instructions. This needs AVX512-BF16.
namespace halay::cpu {

/// The left matrix is read in strips of this many rows.
inline constexpr int kStripRows = 12;

/// Returns the number of floats in a SIMD vector. A product must have at least this many columns.
std::int64_t vector_lanes();

/// Returns the number of columns in a full panel.
std::int64_t panel_columns();

/// Cuts `columns` into `blocks` ranges at panel boundaries, and returns range `index`. `blocks`
/// must not exceed `column_panels(columns)`.
Range column_block(std::int64_t columns, std::int64_t blocks, std::int64_t index);
std::int64_t column_panels(std::int64_t columns);

/// A strided view of a matrix. One of the two strides must be 1.
struct Matrix {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;

  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

inline Matrix matrix_of(const ops::Operand& operand, bool transposed, const Frame& frame) {
  const Matrix stored{frame.at(operand), operand.row_stride()};
  return transposed ? stored.transposed() : stored;
}

/// Copies or adds `matrix` to a row-major one.
void copy_matrix(Matrix matrix, std::int64_t rows, std::int64_t columns, float* to,
                 std::int64_t to_stride, ops::Write write = ops::Write::kReplace);

/// Copies `matrix` into `packed`, panel by panel. `packed` needs room for `rows` rows, each with
/// `columns` rounded up to whole vectors.
void pack(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed,
          bool pairs = false);

/// Copies a left matrix into `packed`, and returns the copy. Without `pairs`, its row stride must
/// be 1. `packed` needs room for `rows` rounded up to whole strips, each with two vectors more than
/// the depth has words.
Matrix pack_left(Matrix matrix, std::int64_t rows, std::int64_t depth, float* packed, bool pairs);

/// Makes pairs of the neighbours in each dense row. A row of odd width ends with half a pair.
void pair_along(const float* from, std::int64_t rows, std::int64_t width, float* to);

/// Makes pairs of the elements of two rows. A null `second` stands for zeros.
void pair_across(const float* first, const float* second, std::int64_t count, float* to);

/// A region of memory: `lines` runs of `length` elements, which start `stride` elements apart.
struct Block {
  const float* data = nullptr;
  std::int64_t length = 0;
  std::int64_t lines = 0;
  std::int64_t stride = 0;
};

/// Describes the computation result = start + left x right.
struct Product {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  /// In these two, a row stride of 0 means that the data was laid out by `pack_left` or `pack`.
  Matrix left;
  Matrix right;
  float* result = nullptr;
  std::int64_t result_stride = 0;
  /// Null data stands for zeros. `start` may alias the result, or be a bias with a row stride of 0.
  Matrix start;
  /// The memory that the caller will read next. It is prefetched during the multiplication.
  Block upcoming;
  /// Whether both matrices were packed as pairs. `depth` then counts words.
  bool pairs = false;

  void run() const;
};

}  // namespace halay::cpu
