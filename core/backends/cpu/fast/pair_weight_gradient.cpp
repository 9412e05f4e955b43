#include <bit>

#include "core/backends/cpu/fast/padded_images.h"

namespace halay::cpu {

// The weight gradient is output_gradient^T x patches. Its sums run over the pixels, so the two
// halves of a word are the same element of two neighbouring images.
namespace {

constexpr std::int64_t kBlockColumns = 192;
constexpr std::int64_t kBlockDepth = 256;
static_assert(kBlockDepth <= PaddedImages::kMostPixels);
constexpr auto kPairOfOnes = std::bit_cast<float>(0x3F803F80U);

/// Pairs `count` elements, from `offset` on, of images number 2 x `pair` and 2 x `pair` + 1.
void pair_images(const ops::Operand& images, const Frame& frame, std::int64_t pair,
                 std::int64_t offset, std::int64_t count, float* to) {
  const float* first = frame.at(images) + 2 * pair * images.row_elements() + offset;
  pair_across(first, 2 * pair + 1 < images.rows() ? first + images.row_elements() : nullptr, count,
              to);
}

class PairWeightGradient {
 public:
  PairWeightGradient(const ops::ConvolutionWeightGradient& op, WorkspaceClaim claim)
      : op_(op),
        images_({divide_up(op.input.rows(), 2), op.input.shape[1], op.input.shape[2],
                 op.input.shape[3]},
                op.window, claim),
        outputs_(op.output_gradient.channels()),
        columns_(images_.patch_words()),
        column_blocks_(std::min(divide_up(columns_, kBlockColumns), column_panels(columns_))),
        split_pixels_(images_.pixels() > columns_ && partial_sum_count(outputs_ * columns_) > 1),
        workers_(split_pixels_ ? std::min(partial_sum_count(outputs_ * columns_),
                                          divide_up(images_.pixels(), kBlockDepth))
                               : std::min<std::int64_t>(thread_count(), column_blocks_)),
        stride_(PaddedImages::stride_for(kBlockColumns + 2 * panel_columns())),
        above_(claim, workers_, kBlockDepth * outputs_),
        strips_(claim, workers_, kBlockDepth * round_up(outputs_, kStripRows)),
        patches_(claim, workers_, kBlockDepth * stride_),
        weight_sums_(claim, split_pixels_ ? workers_ : 0, outputs_ * columns_),
        bias_sums_(claim, split_pixels_ ? workers_ : 0, outputs_) {}

  void operator()(const Frame& frame) const {
    const std::int64_t row = op_.input.shape[2] * op_.input.shape[3];
    images_.fill([&](std::int64_t pair, std::int64_t y, float* to) {
      pair_images(op_.input, frame, pair, y * row, row, to);
    });
    if (!split_pixels_) {
      return for_each_share(column_blocks_, workers_, [&](std::int64_t worker, Range blocks) {
        sum(frame, worker, {0, images_.pixels()}, blocks,
            {frame.at(op_.weight_gradient), frame.at(op_.bias_gradient),
             op_.write == ops::Write::kAdd});
      });
    }
    for_each_share(images_.pixels(), workers_, [&](std::int64_t worker, Range pixels) {
      sum(frame, worker, pixels, {0, column_blocks_},
          {weight_sums_[worker], bias_sums_[worker], false});
    });
    add_up(weight_sums_, workers_, op_.weight_gradient, op_.write, frame);
    add_up(bias_sums_, workers_, op_.bias_gradient, op_.write, frame);
  }

 private:
  struct Sums {
    float* weights;
    float* bias;
    bool adds;
  };

  void sum(const Frame& frame, std::int64_t worker, Range pixels, Range blocks, Sums sums) const {
    const std::int64_t parts = divide_up(pixels.size(), kBlockDepth);
    for (std::int64_t part = 0; part < parts; ++part, sums.adds = true) {
      const Range share = share_of(pixels.size(), parts, part);
      const Range depth{pixels.begin + share.begin, pixels.begin + share.end};
      const Matrix above = pair_output_gradient(frame, depth, above_[worker]);
      const auto multiply = [&](std::int64_t rows, Matrix left, Matrix right, std::int64_t columns,
                                float* result) {
        Product{rows,  columns, depth.size(), left,
                right, result,  columns_,     {sums.adds ? result : nullptr, columns_},
                {},    true}
            .run();
      };
      // The bias is treated as the weight of an extra input that is always 1.
      if (op_.bias_gradient.present() && blocks.begin == 0)
        multiply(1, {&kPairOfOnes, 1, 0}, above, outputs_, sums.bias);
      const Matrix left =
          pack_left(above.transposed(), outputs_, depth.size(), strips_[worker], false);
      for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
        const Range columns = column_block(columns_, column_blocks_, block);
        const std::int64_t stride = PaddedImages::stride_for(columns.size());
        images_.gather(depth, columns, {patches_[worker], stride});
        multiply(outputs_, left, {patches_[worker], stride}, columns.size(),
                 sums.weights + columns.begin);
      }
    }
  }

  Matrix pair_output_gradient(const Frame& frame, Range pixels, float* to) const {
    const std::int64_t per_image = op_.output_gradient.row_elements() / outputs_;
    for (std::int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const std::int64_t count = std::min(per_image - pixel % per_image, pixels.end - pixel);
      pair_images(op_.output_gradient, frame, pixel / per_image, pixel % per_image * outputs_,
                  count * outputs_, to + (pixel - pixels.begin) * outputs_);
      pixel += count;
    }
    return {to, outputs_};
  }

  ops::ConvolutionWeightGradient op_;
  PaddedImages images_;
  std::int64_t outputs_;
  std::int64_t columns_;
  std::int64_t column_blocks_;
  /// If true, each worker sums some pixels into its own copy of the gradient. Otherwise the workers
  /// divide the gradient's columns.
  bool split_pixels_;
  std::int64_t workers_;
  std::int64_t stride_;
  WorkerScratch above_, strips_, patches_, weight_sums_, bias_sums_;
};

}  // namespace

Kernel by_pairs(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  if (std::min(op.weight_gradient.rows(), op.weight_gradient.row_elements()) < vector_lanes())
    return {};
  return PairWeightGradient(op, WorkspaceClaim(workspace));
}

}  // namespace halay::cpu
