#pragma once

#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/threads.h"

// ReLU, dropout and max pooling leave most values of a gradient zero. These single-threaded
// functions multiply by the others alone.
//
// No two rows have their zeros in the same places, so rows cannot share their loads of the dense
// factor. Each multiply-add then needs a load of its own, and that factor must lie in the L1 cache.
namespace halay::cpu {

/// A row of the dense factor has at most this many vectors, whose sums stay in registers.
inline constexpr std::int64_t kMostSparseVectors = 12;
/// A block of the dense factor has about this many elements.
inline constexpr std::int64_t kSparseBlockElements = 6 << 10;

/// The values of some rows that are not zero.
struct SparseRows {
  struct Row {
    std::int32_t index;
    /// The row's entries in `values` and `columns`.
    std::int32_t begin;
    std::int32_t end;
  };

  Row* rows = nullptr;
  float* values = nullptr;
  std::int32_t* columns = nullptr;
};

/// Scratch memory for `count` matrices of at most `rows` x `columns`.
class SparseScratch {
 public:
  SparseScratch(WorkspaceClaim& claim, std::int64_t count, std::int64_t rows, std::int64_t columns)
      : entries_(rows * columns + vector_lanes()),
        row_count_(rows),
        rows_(claim.take<SparseRows::Row>(count * rows)),
        values_(claim.take<float>(count * entries_)),
        columns_(claim.take<std::int32_t>(count * entries_)) {}

  SparseRows operator[](std::int64_t index) const {
    return {rows_.get() + index * row_count_, values_.get() + index * entries_,
            columns_.get() + index * entries_};
  }

 private:
  std::int64_t entries_;
  std::int64_t row_count_;
  Scratch<SparseRows::Row> rows_;
  Scratch<float> values_;
  Scratch<std::int32_t> columns_;
};

/// The indices that some rows or columns of a matrix get.
using Indices = std::span<const std::int32_t>;

inline Indices part_of(const std::vector<std::int32_t>& indices, Range range) {
  return Indices(indices).subspan(range.begin, range.size());
}

/// Returns the numbers from 0 to `count` - 1.
std::vector<std::int32_t> first_indices(std::int64_t count);

/// Returns whether so many tasks leave no thread idle. The dense kernels cut their work finer.
inline bool keeps_threads_busy(std::int64_t tasks) {
  return is_for_any_threads() || tasks >= thread_count();
}

/// Returns a kernel that runs `sparse` if at most this share of a fixed sample of the tensor's
/// values is not zero, and otherwise `dense`.
Kernel by_density(const ops::Operand& tensor, double most_density, Kernel sparse, Kernel dense);

/// Lists the values of a row-major matrix that are not zero.
void compress(Matrix matrix, Indices rows, Indices columns, SparseRows to);

/// Copies a row-major matrix, but writes zeros where `gate`, which lies like `to`, is not positive.
void copy_where_positive(Matrix from, const float* gate, std::int64_t rows, std::int64_t columns,
                         float* to, std::int64_t to_stride);

/// Describes the computation result = start + left x right, where `start` is the result or zero.
struct SparseProduct {
  std::int64_t rows = 0;
  /// The width of `right` and of the result.
  std::int64_t vectors = 0;
  SparseRows left;
  /// An entry in column i multiplies the row at `right` + i x `right_stride`.
  const float* right = nullptr;
  std::int64_t right_stride = 0;
  /// Row i goes to `result` + i x `result_stride`. Rows may overlap, since they are computed one
  /// after another.
  float* result = nullptr;
  std::int64_t result_stride = 0;
  bool adds = true;

  void run() const;
};

}  // namespace halay::cpu
