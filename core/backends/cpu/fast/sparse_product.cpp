#include "core/backends/cpu/fast/sparse.h"
#include "core/backends/cpu/threads.h"

// This file multiplies matrices of which one is mostly zeros. If that is the right one, it computes
// the transposed product.
namespace halay::cpu {
namespace {

/// Above this density, the dense kernel is faster.
constexpr double kMostDensity = 0.55;
/// This bounds the scratch memory for the sparse factor.
constexpr std::int64_t kMostElements = 2 << 20;

/// The result is summed in tiles of this size, which stay in the L2 cache.
constexpr std::int64_t kTileRows = 128;
constexpr std::int64_t kTileColumns = 256;

std::int64_t panel_width() { return 8 * vector_lanes(); }

class SparseFactor {
 public:
  static bool suits(const ops::MatrixProduct& op, bool is_right) {
    const std::int64_t rows = op.product.shape[is_right ? 1 : 0];
    const std::int64_t columns = op.product.shape[is_right ? 0 : 1];
    return rows >= 8 && op.depth() >= 8 && rows * op.depth() <= kMostElements &&
           columns >= kTileColumns && columns % vector_lanes() == 0 &&
           keeps_threads_busy(divide_up(rows, kTileRows) * divide_up(columns, kTileColumns)) &&
           (!op.bias.present() || (!is_right && op.write == ops::Write::kReplace));
  }

  SparseFactor(const ops::MatrixProduct& op, bool is_right, WorkspaceClaim claim)
      : op_(op),
        is_right_(is_right),
        rows_(op.product.shape[is_right ? 1 : 0]),
        columns_(op.product.shape[is_right ? 0 : 1]),
        strips_(divide_up(rows_, kTileRows)),
        blocks_(divide_up(op.depth(), kSparseBlockElements / panel_width())),
        block_depth_(divide_up(op.depth(), blocks_)),
        indices_(first_indices(std::max(kTileRows, block_depth_))),
        workers_(thread_count()),
        sparse_(claim, strips_ * blocks_, divide_up(rows_, strips_), block_depth_),
        transposed_(claim, workers_, kTileRows * block_depth_),
        panels_(claim, workers_, block_depth_ * panel_width()),
        sums_(claim, workers_, kTileRows * kSumStride) {}

  void operator()(const Frame& frame) const {
    const Matrix left = matrix_of(op_.left, op_.transpose_left, frame);
    const Matrix right = matrix_of(op_.right, op_.transpose_right, frame);
    for_each_block_stealing(strips_ * blocks_, 1, workers_, [&](std::int64_t worker, Range part) {
      compress_part(is_right_ ? right.transposed() : left, part.begin, transposed_[worker]);
    });
    const std::int64_t across = divide_up(columns_, kTileColumns);
    for_each_block_stealing(strips_ * across, 1, workers_, [&](std::int64_t worker, Range tile) {
      const std::int64_t strip = tile.begin % strips_;
      const std::int64_t first = tile.begin / strips_ * kTileColumns;
      const Range columns{first, std::min(first + kTileColumns, columns_)};
      sum_tile(is_right_ ? left.transposed() : right, worker, strip, columns);
      store_tile(frame, worker, share_of(rows_, strips_, strip), columns);
    });
  }

 private:
  static constexpr std::int64_t kSumStride = kTileColumns + 16;

  /// A part is one strip's block.
  void compress_part(Matrix sparse, std::int64_t part, float* scratch) const {
    const Range rows = share_of(rows_, strips_, part / blocks_);
    const Range depth = share_of(op_.depth(), blocks_, part % blocks_);
    sparse = sparse.from(rows.begin, depth.begin);
    if (sparse.column_stride != 1) {
      copy_matrix(sparse, rows.size(), depth.size(), scratch, depth.size());
      sparse = {scratch, depth.size()};
    }
    compress(sparse, part_of(indices_, {0, rows.size()}), part_of(indices_, {0, depth.size()}),
             sparse_[part]);
  }

  void sum_tile(Matrix dense, std::int64_t worker, std::int64_t strip, Range columns) const {
    for (std::int64_t block = 0; block < blocks_; ++block) {
      const Range depth = share_of(op_.depth(), blocks_, block);
      for (std::int64_t first = 0; first < columns.size(); first += panel_width()) {
        const std::int64_t width = std::min(panel_width(), columns.size() - first);
        copy_matrix(dense.from(depth.begin, columns.begin + first), depth.size(), width,
                    panels_[worker], width);
        SparseProduct{share_of(rows_, strips_, strip).size(),
                      width / vector_lanes(),
                      sparse_[strip * blocks_ + block],
                      panels_[worker],
                      width,
                      sums_[worker] + first,
                      kSumStride,
                      block > 0}
            .run();
      }
    }
  }

  void store_tile(const Frame& frame, std::int64_t worker, Range rows, Range columns) const {
    Matrix sums{sums_[worker], kSumStride};
    if (is_right_) {
      sums = sums.transposed();
      std::swap(rows, columns);
    }
    const std::int64_t stride = op_.product.row_stride();
    float* result = frame.at(op_.product) + rows.begin * stride + columns.begin;
    copy_matrix(sums, rows.size(), columns.size(), result, stride, op_.write);
    for (std::int64_t row = 0; op_.bias.present() && row < rows.size(); ++row)
      add_to(result + row * stride, frame.at(op_.bias) + columns.begin, columns.size());
  }

  ops::MatrixProduct op_;
  bool is_right_;
  /// The result's extents, after any transposition.
  std::int64_t rows_;
  std::int64_t columns_;
  /// The rows are cut into strips, and the depth into blocks.
  std::int64_t strips_;
  std::int64_t blocks_;
  std::int64_t block_depth_;
  std::vector<std::int32_t> indices_;
  std::int64_t workers_;
  SparseScratch sparse_;
  WorkerScratch transposed_, panels_, sums_;
};

}  // namespace

Kernel skipping_zeros(const ops::MatrixProduct& op, Kernel dense, Workspace& workspace) {
  if (op.bf16) return dense;
  // A weight's gradient is the one product whose right factor is no weight.
  for (const bool is_right : {true, false}) {
    if ((is_right && !op.transpose_left) || !SparseFactor::suits(op, is_right)) continue;
    dense = by_density(is_right ? op.right : op.left, kMostDensity,
                       SparseFactor(op, is_right, WorkspaceClaim(workspace)), std::move(dense));
  }
  return dense;
}

}  // namespace halay::cpu
