#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/threads.h"

// This file multiplies large matrices block by block. Each block of the right matrix is packed
// once, and then stays in the L2 cache while every row of the left matrix is multiplied by it.
namespace halay::cpu {
namespace {

constexpr std::int64_t kDeepestBlock = 256;
constexpr std::int64_t kBlockElements = 64 << 10;
/// A transposed left matrix is copied this many rows at a time. If it were read in place, its long
/// strides would map to only a few cache sets.
constexpr std::int64_t kCopiedRows = 48;

Matrix matrix_of(const ops::Operand& operand, bool transposed, const Frame& frame) {
  const Matrix stored{frame.at(operand), operand.shape[1]};
  return transposed ? stored.transposed() : stored;
}

class BlockedProduct {
 public:
  BlockedProduct(const ops::MatrixProduct& op, WorkspaceClaim claim)
      : op_(op),
        rows_(op.product.shape[0]),
        columns_(op.product.shape[1]),
        workers_(op.product.elements() * op.depth() < (1 << 18) ? 1 : thread_count()),
        depth_blocks_(divide_up(op.depth(), kDeepestBlock)),
        block_depth_(divide_up(op.depth(), depth_blocks_)),
        split_columns_((columns_ > 4 * rows_ && column_panels(columns_) >= workers_) ||
                       rows_ < 12 * std::min(workers_, column_panels(columns_))),
        column_blocks_(std::min(round_up(divide_up(columns_ * block_depth_, kBlockElements),
                                         split_columns_ ? workers_ : 1),
                                column_panels(columns_))),
        packed_(claim, workers_,
                block_depth_ * (divide_up(columns_, column_blocks_) + 3 * panel_columns())),
        copied_(claim, workers_, op.transpose_left ? block_depth_ * kCopiedRows : 0) {}

  void operator()(const Frame& frame) const {
    if (split_columns_) {
      return for_each_block_stealing(column_blocks_, 1, workers_,
                                     [&](std::int64_t worker, Range block) {
                                       add_blocks(frame, worker, {0, rows_}, block);
                                     });
    }
    for_each_share(rows_, workers_, [&](std::int64_t worker, Range rows) {
      add_blocks(frame, worker, rows, {0, column_blocks_});
    });
  }

 private:
  /// A block of the right matrix.
  struct Piece {
    Range columns;
    Range depth;
  };

  void add_blocks(const Frame& frame, std::int64_t worker, Range rows, Range blocks) const {
    const auto piece = [&](std::int64_t index) {
      if (index == column_blocks_ * depth_blocks_) return Piece();
      return Piece{column_block(columns_, column_blocks_, index / depth_blocks_),
                   share_of(op_.depth(), depth_blocks_, index % depth_blocks_)};
    };
    for (std::int64_t index = blocks.begin * depth_blocks_; index < blocks.end * depth_blocks_;
         ++index)
      add_piece(frame, worker, rows, piece(index), piece(index + 1));
  }

  void add_piece(const Frame& frame, std::int64_t worker, Range rows, Piece piece,
                 Piece next) const {
    const auto [columns, depth] = piece;
    const Matrix right = matrix_of(op_.right, op_.transpose_right, frame);
    pack(right.from(depth.begin, columns.begin), depth.size(), columns.size(), packed_[worker]);
    const std::int64_t step = op_.transpose_left ? kCopiedRows : rows.size();
    for (std::int64_t row = rows.begin; row < rows.end; row += step) {
      Product product{std::min(step, rows.end - row),
                      columns.size(),
                      depth.size(),
                      matrix_of(op_.left, op_.transpose_left, frame).from(row, depth.begin),
                      {packed_[worker]},
                      frame.at(op_.product) + row * columns_ + columns.begin,
                      columns_};
      if (op_.transpose_left) {
        for (std::int64_t line = 0; line < product.depth; ++line)
          std::copy_n(product.left.from(0, line).data, product.rows,
                      copied_[worker] + line * kCopiedRows);
        product.upcoming = {product.left.from(kCopiedRows, 0).data, kCopiedRows, product.depth,
                            product.left.column_stride};
        product.left = {copied_[worker], 1, kCopiedRows};
      }
      if (depth.begin > 0 || op_.write == ops::Write::kAdd) {
        product.start = {product.result, columns_};
      } else if (op_.bias.present()) {
        product.start = {frame.at(op_.bias) + columns.begin};
      }
      if (row + step >= rows.end) {
        product.upcoming = {right.from(next.depth.begin, next.columns.begin).data,
                            next.columns.size(), next.depth.size(), op_.right.shape[1]};
        if (op_.transpose_right) std::swap(product.upcoming.length, product.upcoming.lines);
      }
      product.run();
    }
  }

  ops::MatrixProduct op_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t workers_;
  std::int64_t depth_blocks_;
  std::int64_t block_depth_;
  /// If true, the workers divide the columns among them. Otherwise they divide the rows, as the ops
  /// before and after do, and each worker packs the whole right matrix.
  bool split_columns_;
  std::int64_t column_blocks_;
  WorkerScratch packed_;
  WorkerScratch copied_;
};

}  // namespace

Kernel blocked_product(const ops::MatrixProduct& op, Workspace& workspace) {
  // With only a few rows, packing costs more than it saves.
  if (op.product.shape[0] < 4 || op.product.shape[1] < vector_lanes() ||
      (op.bias.present() && op.write == ops::Write::kAdd))
    return {};
  return BlockedProduct(op, WorkspaceClaim(workspace));
}

}  // namespace halay::cpu
