#include "core/backends/cpu/fast/winograd.h"

// At each Winograd point, the weight gradient is the transposed output gradient times the input.
// That product sums over the tiles, so only the sum has to be transformed back.
namespace halay::cpu {
namespace {

class WeightGradient {
 public:
  WeightGradient(ops::ConvolutionWeightGradient op, Tiling tiling, WorkspaceClaim claim)
      : op_(std::move(op)),
        tiling_(std::move(tiling)),
        inputs_(tiling_.input[3]),
        outputs_(tiling_.output[3]),
        sums_in_order_(is_for_any_threads() && thread_count() > 1),
        keeps_tiles_(sums_in_order_ || tiling_.tiles() < divide_up(thread_count(), 2) * outputs_),
        block_(keeps_tiles_ ? tiling_.tiles() : kBlockTiles),
        workers_(std::min<std::int64_t>(thread_count(), tiling_.tiles())),
        zero_pixel_(std::max(inputs_, outputs_)),
        images_(claim, keeps_tiles_ ? 1 : workers_, tiling_.points(), block_, inputs_),
        gradients_(claim, keeps_tiles_ ? 1 : workers_, tiling_.points() + 1, block_, outputs_),
        sums_(claim, workers_, tiling_.points(), keeps_tiles_ ? kFiltersAtOnce : outputs_, inputs_),
        bias_sums_(claim, workers_, outputs_) {}

  void operator()(const Frame& frame) const {
    for_each_share(tiling_.tiles(), workers_, [&](std::int64_t worker, Range own) {
      std::fill_n(bias_sums_[worker], outputs_, 0.0F);
      for (std::int64_t first = own.begin; first < own.end; first += block_) {
        const Range tiles{first, std::min(first + block_, own.end)};
        const Planes images = keeps_tiles_ ? images_[0].from_row(first) : images_[worker];
        const Planes gradients = keeps_tiles_ ? gradients_[0].from_row(first) : gradients_[worker];
        transform_inputs(tiling_, frame.at(op_.input), zero_pixel_.data(), tiles, images);
        transform_gradients(tiling_, frame.at(op_.output_gradient), zero_pixel_.data(), tiles,
                            gradients);
        if (!sums_in_order_) add_to_bias(bias_sums_[worker], gradients, tiles.size());
        if (!keeps_tiles_)
          multiply(gradients, images, tiles.size(), {0, outputs_}, sums_[worker],
                   first > own.begin);
      }
    });
    for_each_share(
        divide_up(outputs_, kFiltersAtOnce), workers_, [&](std::int64_t worker, Range groups) {
          for (std::int64_t group = groups.begin; group < groups.end; ++group) {
            finish_filters(
                frame, worker,
                {group * kFiltersAtOnce, std::min((group + 1) * kFiltersAtOnce, outputs_)});
          }
        });
    if (sums_in_order_) add_to_bias(bias_sums_[0], gradients_[0], block_);
    add_up(bias_sums_, workers_, op_.bias_gradient, op_.write, frame);
  }

 private:
  static constexpr std::int64_t kBlockTiles = 64;
  static constexpr std::int64_t kFiltersAtOnce = 24;

  void add_to_bias(float* sums, Planes gradients, std::int64_t tiles) const {
    for (std::int64_t row = 0; op_.bias_gradient.present() && row < tiles; ++row)
      add_to(sums, gradients.at(tiling_.points(), row), outputs_);
  }

  void multiply(Planes gradients, Planes images, std::int64_t tiles, Range filters, Planes sums,
                bool add) const {
    for (std::int64_t point = 0; point < tiling_.points(); ++point) {
      Product{filters.size(),
              inputs_,
              tiling_.has_few_tiles() ? tiling_.down_at(point) * tiles / tiling_.down() : tiles,
              {gradients.at(point) + filters.begin, 1, gradients.row_stride},
              {images.at(point), images.row_stride},
              sums.at(point),
              sums.row_stride,
              {add ? sums.at(point) : nullptr, sums.row_stride}}
          .run();
    }
  }

  void finish_filters(const Frame& frame, std::int64_t worker, Range filters) const {
    const Planes sums = keeps_tiles_ ? sums_[worker] : sums_[0].from_row(filters.begin);
    if (keeps_tiles_) multiply(gradients_[0], images_[0], block_, filters, sums, false);
    for (std::int64_t other = 1; !keeps_tiles_ && other < workers_; ++other) {
      for (std::int64_t point = 0; point < tiling_.points(); ++point)
        add_to(sums.at(point), sums_[other].at(point, filters.begin),
               filters.size() * sums.row_stride);
    }
    restore_filters(
        tiling_, sums, filters.size(),
        frame.at(op_.weight_gradient) + filters.begin * op_.weight_gradient.row_elements(),
        op_.write);
  }

  ops::ConvolutionWeightGradient op_;
  Tiling tiling_;
  std::int64_t inputs_;
  std::int64_t outputs_;
  /// Whether several threads must add the tiles in the order that one thread does.
  bool sums_in_order_;
  /// Whether all tiles are transformed and kept, since they are smaller than the workers' sums.
  bool keeps_tiles_;
  std::int64_t block_;
  std::int64_t workers_;
  std::vector<float> zero_pixel_;
  PlaneScratch images_;
  PlaneScratch gradients_;
  PlaneScratch sums_;
  WorkerScratch bias_sums_;
};

}  // namespace

Kernel by_winograd(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  const Tiling tiling{
      op.window.size, op.window.padding, op.input.shape, op.output_gradient.shape, 4, op.bf16};
  if (!suits_winograd(tiling, op.window)) return {};
  return WeightGradient(op, tiling, WorkspaceClaim(workspace));
}

}  // namespace halay::cpu
