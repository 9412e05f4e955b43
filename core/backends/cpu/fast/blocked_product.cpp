#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/threads.h"

// This file multiplies large matrices block by block. Each block of the right matrix is packed
// once, and then stays in the L2 cache while every row of the left matrix is multiplied by it.
namespace halay::cpu {
namespace {

/// Processors with 16 lanes have an L2 cache of at least 1 MiB, and so take larger blocks. The
/// blocks' sizes do not change the order of any sum.
std::int64_t deepest_block() { return vector_lanes() >= 16 ? 512 : 256; }
std::int64_t block_words(bool pairs) {
  return vector_lanes() >= 16 && !pairs ? 96 << 10 : 64 << 10;
}

/// A transposed left matrix is packed this many rows at a time. If it were read in place, its long
/// strides would map to only a few cache sets.
constexpr std::int64_t kPackedRows = 768;

class BlockedProduct {
 public:
  BlockedProduct(const ops::MatrixProduct& op, WorkspaceClaim claim)
      : op_(op),
        rows_(op.product.shape[0]),
        columns_(op.product.shape[1]),
        workers_(op.product.elements() * op.depth() < (1 << 18) ? 1 : thread_count()),
        per_word_(op.bf16 ? 2 : 1),
        depth_words_(divide_up(op.depth(), per_word_)),
        depth_blocks_(divide_up(depth_words_, deepest_block())),
        block_depth_(divide_up(depth_words_, depth_blocks_)),
        split_columns_((columns_ > 4 * rows_ && column_panels(columns_) >= workers_) ||
                       rows_ < 12 * std::min(workers_, column_panels(columns_))),
        column_blocks_(std::min(round_up(divide_up(columns_ * block_depth_, block_words(op.bf16)),
                                         split_columns_ ? workers_ : 1),
                                column_panels(columns_))),
        packed_(claim, workers_,
                block_depth_ * (divide_up(columns_, column_blocks_) + 3 * panel_columns())),
        strips_(claim, workers_,
                packs_left() ? (block_depth_ + 2 * vector_lanes()) *
                                   round_up(std::min(rows_, kPackedRows), kStripRows)
                             : 0) {}

  void operator()(const Frame& frame) const {
    if (split_columns_) {
      // Each call packs the left matrix anew, so a worker then takes its whole share at once.
      const std::int64_t at_once = packs_left() ? column_blocks_ : 1;
      return for_each_block_stealing(column_blocks_, at_once, workers_,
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

  bool packs_left() const { return op_.transpose_left || op_.bf16; }

  void add_blocks(const Frame& frame, std::int64_t worker, Range rows, Range blocks) const {
    const auto piece = [&](std::int64_t column, std::int64_t depth) {
      if (column == column_blocks_ || depth == depth_blocks_) return Piece();
      const Range words = share_of(depth_words_, depth_blocks_, depth);
      return Piece{column_block(columns_, column_blocks_, column),
                   {words.begin * per_word_, std::min(words.end * per_word_, op_.depth())}};
    };
    const Matrix left = matrix_of(op_.left, op_.transpose_left, frame);
    if (!packs_left()) {
      for (std::int64_t column = blocks.begin; column < blocks.end; ++column) {
        for (std::int64_t depth = 0; depth < depth_blocks_; ++depth) {
          const Piece own = piece(column, depth);
          add_piece(frame, worker, left.from(rows.begin, own.depth.begin), rows, own,
                    depth + 1 < depth_blocks_ ? piece(column, depth + 1) : piece(column + 1, 0));
        }
      }
      return;
    }
    for (std::int64_t row = rows.begin; row < rows.end; row += kPackedRows) {
      const Range part{row, std::min(row + kPackedRows, rows.end)};
      for (std::int64_t depth = 0; depth < depth_blocks_; ++depth) {
        const Range steps = piece(0, depth).depth;
        const Matrix packed = pack_left(left.from(row, steps.begin), part.size(), steps.size(),
                                        strips_[worker], op_.bf16);
        for (std::int64_t column = blocks.begin; column < blocks.end; ++column)
          add_piece(
              frame, worker, packed, part, piece(column, depth),
              column + 1 < blocks.end ? piece(column + 1, depth) : piece(blocks.begin, depth + 1));
      }
    }
  }

  /// Adds the product of `left` and one piece to some rows of the result, and prefetches `next`.
  void add_piece(const Frame& frame, std::int64_t worker, Matrix left, Range rows, Piece piece,
                 Piece next) const {
    const auto [columns, depth] = piece;
    const Matrix right = matrix_of(op_.right, op_.transpose_right, frame);
    pack(right.from(depth.begin, columns.begin), depth.size(), columns.size(), packed_[worker],
         op_.bf16);
    const std::int64_t stride = op_.product.row_stride();
    Product product{
        rows.size(), columns.size(),    divide_up(depth.size(), per_word_),
        left,        {packed_[worker]}, frame.at(op_.product) + rows.begin * stride + columns.begin,
        stride};
    if (depth.begin > 0 || op_.write == ops::Write::kAdd) {
      product.start = {product.result, stride};
    } else if (op_.bias.present()) {
      product.start = {frame.at(op_.bias) + columns.begin};
    }
    product.upcoming = {right.from(next.depth.begin, next.columns.begin).data, next.columns.size(),
                        next.depth.size(), op_.right.row_stride()};
    if (op_.transpose_right) std::swap(product.upcoming.length, product.upcoming.lines);
    product.pairs = op_.bf16;
    product.run();
  }

  ops::MatrixProduct op_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t workers_;
  std::int64_t per_word_;
  std::int64_t depth_words_;
  std::int64_t depth_blocks_;
  /// This counts words.
  std::int64_t block_depth_;
  /// If true, the workers divide the columns among them. Otherwise they divide the rows, as the ops
  /// before and after do, and each worker packs the whole right matrix.
  bool split_columns_;
  std::int64_t column_blocks_;
  WorkerScratch packed_;
  WorkerScratch strips_;
};

}  // namespace

Kernel blocked_product(const ops::MatrixProduct& op, Workspace& workspace) {
  // With only a few rows, packing costs more than it saves.
  if ((op.product.shape[0] < 4 && !op.bf16) || op.product.shape[1] < vector_lanes() ||
      (op.bias.present() && op.write == ops::Write::kAdd))
    return {};
  return BlockedProduct(op, WorkspaceClaim(workspace));
}

}  // namespace halay::cpu
