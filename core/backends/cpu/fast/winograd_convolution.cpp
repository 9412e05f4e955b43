#include "core/backends/cpu/fast/winograd.h"

// This file computes the forward pass and the input gradient. The input gradient is the convolution
// of the output gradient with the flipped filters.
namespace halay::cpu {
namespace {

/// This many tiles are transformed, multiplied and transformed back together. A larger block would
/// reuse each read of the filters more, and a smaller one would fit the cache better.
constexpr std::int64_t kBlockTiles = 48;

class Convolver {
 public:
  Convolver(Tiling tiling, bool flipped, WorkspaceClaim claim)
      : tiling_(std::move(tiling)),
        flipped_(flipped),
        inputs_(tiling_.input[3]),
        outputs_(tiling_.output[3]),
        panels_(column_panels(outputs_)),
        workers_(thread_count()),
        keeps_tiles_(tiling_.has_few_tiles()),
        block_(keeps_tiles_ ? tiling_.tiles() : kBlockTiles),
        zero_pixel_(inputs_),
        taps_(claim, workers_, tiling_.filter * tiling_.filter, 1, inputs_ * widest_panel()),
        filters_(claim, keeps_tiles_ ? workers_ : 1, tiling_.points(), 1,
                 inputs_ * (keeps_tiles_ ? widest_panel() : round_up(outputs_, vector_lanes()))),
        tiles_(claim, keeps_tiles_ ? 1 : workers_, tiling_.points(), block_, inputs_),
        products_(claim, workers_, tiling_.points(), block_,
                  keeps_tiles_ ? widest_panel() : outputs_) {}

  void run(const float* input, const float* weight, const Epilogue& epilogue, float* output) const {
    if (keeps_tiles_) {
      for_each_share(block_, workers_, [&](std::int64_t /*worker*/, Range tiles) {
        transform_inputs(tiling_, input, zero_pixel_.data(), tiles,
                         tiles_[0].from_row(tiles.begin));
      });
    }
    for_each_block_stealing(panels_, 1, workers_, [&](std::int64_t worker, Range panel) {
      const Range channels = column_block(outputs_, panels_, panel.begin);
      Planes filters = filters_[keeps_tiles_ ? worker : 0];
      if (!keeps_tiles_) filters.data += channels.begin * inputs_;
      prepare_filters(weight, channels, taps_[worker], filters);
      if (keeps_tiles_)
        multiply(worker, tiles_[0], {0, block_}, filters, channels, epilogue, output,
                 weights_after(weight, channels));
    });
    if (keeps_tiles_) return;
    for_each_block_stealing(
        tiling_.tiles(), block_, workers_, [&](std::int64_t worker, Range tiles) {
          transform_inputs(tiling_, input, zero_pixel_.data(), tiles, tiles_[worker]);
          multiply(worker, tiles_[worker], tiles, filters_[0], {0, outputs_}, epilogue, output);
        });
  }

 private:
  static std::int64_t widest_panel() { return panel_columns() + vector_lanes(); }

  /// Returns the weights of the panel after `channels`, for prefetching.
  Block weights_after(const float* weight, Range channels) const {
    const std::int64_t taps = tiling_.filter * tiling_.filter;
    const std::int64_t count = std::min(channels.size(), outputs_ - channels.end);
    if (flipped_) return {weight + channels.end, count, count > 0 ? inputs_ * taps : 0, outputs_};
    return {weight + channels.end * taps * inputs_, inputs_, count * taps, inputs_};
  }

  /// Transforms the filters of `channels`. Each point gets a packed matrix of inputs x `channels`.
  void prepare_filters(const float* weight, Range channels, Planes taps, Planes filters) const {
    const std::int64_t count = tiling_.filter * tiling_.filter;
    for (std::int64_t tap = 0; tap < count; ++tap) {
      const Matrix matrix = flipped_
                                ? Matrix{weight + (count - 1 - tap) * outputs_, count * outputs_}
                                : Matrix{weight + tap * inputs_, count * inputs_}.transposed();
      pack(matrix.from(0, channels.begin), inputs_, channels.size(), taps.at(tap));
    }
    transform_filters(tiling_, taps, inputs_ * round_up(channels.size(), vector_lanes()), filters);
  }

  /// Calls `body` with each run of the block's tiles that need a point's product.
  template <class Body>
  void for_each_run(std::int64_t point, std::int64_t tiles, const Body& body) const {
    if (!keeps_tiles_) return body(Range{0, tiles});
    const std::int64_t in_row = tiling_.across() * tiling_.output[0];
    const std::int64_t needed = tiling_.across_at(point) * tiling_.output[0];
    // Short runs are slower than the tiles that they save.
    if (needed == in_row || needed < 4) return body(Range{0, tiling_.down_at(point) * in_row});
    for (std::int64_t row = 0; row < tiling_.down_at(point); ++row)
      body(Range{row * in_row, row * in_row + needed});
  }

  void multiply(std::int64_t worker, Planes points, Range tiles, Planes filters, Range channels,
                const Epilogue& epilogue, float* output, const Block& upcoming = {}) const {
    const Planes products = products_[worker];
    for (std::int64_t point = 0; point < tiling_.points(); ++point) {
      Range lines = share_of(upcoming.lines, tiling_.points(), point);
      for_each_run(point, tiles.size(), [&](Range rows) {
        Product{rows.size(),
                channels.size(),
                inputs_,
                {points.at(point, rows.begin), points.row_stride},
                {filters.at(point)},
                products.at(point, rows.begin),
                products.row_stride,
                {},
                {upcoming.data + lines.begin * upcoming.stride, upcoming.length, lines.size(),
                 upcoming.stride}}
            .run();
        lines = {};
      });
    }
    restore_outputs(tiling_, products, tiles, channels, epilogue, output);
  }

  Tiling tiling_;
  bool flipped_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  std::int64_t panels_;
  std::int64_t workers_;
  /// If this is true, all tiles are transformed first and kept, while the filters are transformed
  /// piece by piece. Otherwise it is the reverse.
  bool keeps_tiles_;
  std::int64_t block_;
  std::vector<float> zero_pixel_;
  PlaneScratch taps_;
  PlaneScratch filters_;
  PlaneScratch tiles_;
  PlaneScratch products_;
};

}  // namespace

Kernel by_winograd(const ops::Convolution& op, Workspace& workspace) {
  // The 64-point transform has several times the rounding error of the 36-point one. In the forward
  // pass that error flips ReLUs and max-pool choices, which makes a run drift from PyTorch's. So
  // 5x5 filters use 2x2 tiles here, which need only 36 points.
  const Tiling tiling{op.window.size,  op.window.padding,           op.input.shape,
                      op.output.shape, op.window.size == 5 ? 2 : 4, op.bf16};
  if (!suits_winograd(tiling, op.window)) return {};
  return [op, convolver = Convolver(tiling, false, WorkspaceClaim(workspace))](const Frame& frame) {
    convolver.run(frame.at(op.input), frame.at(op.weight), {frame.at(op.bias), op.relu},
                  frame.at(op.output));
  };
}

Kernel by_winograd(const ops::ConvolutionInputGradient& op, Workspace& workspace) {
  const Tiling tiling{op.window.size,
                      op.window.size - 1 - op.window.padding,
                      op.output_gradient.shape,
                      op.input_gradient.shape,
                      4,
                      op.bf16};
  if (!suits_winograd(tiling, op.window)) return {};
  return [op, convolver = Convolver(tiling, true, WorkspaceClaim(workspace))](const Frame& frame) {
    convolver.run(frame.at(op.output_gradient), frame.at(op.weight), {.gate = frame.at(op.gate)},
                  frame.at(op.input_gradient));
  };
}

}  // namespace halay::cpu
