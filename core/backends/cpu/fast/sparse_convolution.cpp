#include <numeric>

#include "core/backends/cpu/fast/sparse.h"
#include "core/backends/cpu/threads.h"

// This file computes a convolution's two gradients from the values of the output gradient that are
// not zero. Behind max pooling and ReLU that is about an eighth of them, and so less work than
// Winograd's algorithm has.
//
// The input's channels are cut into chunks of a few vectors. In an image of one chunk, the pixels
// under a row of the filter lie side by side, and form one row of a sparse product.
namespace halay::cpu {
namespace {

constexpr double kMostDensity = 0.2;

/// The geometry of a convolution with a stride of 1, whose padded input is cut into chunks.
class Chunks {
 public:
  static bool suit(const ops::Operand& input, const ops::Operand& output,
                   const ops::Window& window) {
    // The last limit bounds the scratch memory for one image.
    return keeps_threads_busy(input.rows()) && window.stride == 1 && window.size > 1 &&
           2 * window.size <= kMostSparseVectors &&
           input.channels() >= std::max<std::int64_t>(vector_lanes(), 16) &&
           output.row_elements() <= 1 << 20;
  }

  Chunks(const ops::Operand& input, const ops::Window& window)
      : size(window.size),
        padding_(window.padding),
        height_(input.shape[1]),
        width_(input.shape[2]),
        channels_(input.channels()),
        lanes_(vector_lanes()),
        count_(divide_up(divide_up(channels_, lanes_), kMostSparseVectors / size)) {}

  std::int64_t count() const { return count_; }
  std::int64_t padded_width() const { return width_ + 2 * padding_; }
  std::int64_t padded_pixels() const { return (height_ + 2 * padding_) * padded_width(); }
  /// Returns how many elements a pixel has in a chunk. The first chunk has the most.
  std::int64_t elements(std::int64_t chunk = 0) const {
    return round_up(channels(chunk).size(), lanes_);
  }

  Range channels(std::int64_t chunk) const {
    const Range vectors = share_of(divide_up(channels_, lanes_), count_, chunk);
    return {vectors.begin * lanes_, std::min(vectors.end * lanes_, channels_)};
  }

  /// Returns the index of the first padded pixel under each of the output's pixels.
  std::vector<std::int32_t> corners(const ops::Operand& output) const {
    std::vector<std::int32_t> indices;
    for (std::int64_t y = 0; y < output.shape[1]; ++y) {
      for (std::int64_t x = 0; x < output.shape[2]; ++x)
        indices.push_back(static_cast<std::int32_t>(y * padded_width() + x));
    }
    return indices;
  }

  /// Calls `body(offset in the image, offset in the chunk)` for each row of the image.
  template <class Body>
  void for_each_row(std::int64_t chunk, const Body& body) const {
    for (std::int64_t y = 0; y < height_; ++y) {
      body(y * width_ * channels_ + channels(chunk).begin,
           ((y + padding_) * padded_width() + padding_) * elements(chunk));
    }
  }

  /// Returns where a chunk of row `y` of the filters lies, if all are stored chunk by chunk.
  std::int64_t filter_offset(std::int64_t chunk, std::int64_t y, std::int64_t filters) const {
    return (channels(chunk).begin * size + y * elements(chunk)) * size * filters;
  }
  std::int64_t filter_elements(std::int64_t filters) const {
    return round_up(channels_, lanes_) * size * size * filters;
  }

  /// Calls `body(chunk, offset in the weights, offset among the chunks)` for each tap of filter 0.
  template <class Body>
  void for_each_tap(std::int64_t filters, const Body& body) const {
    for (std::int64_t chunk = 0; chunk < count_; ++chunk) {
      for (std::int64_t tap = 0; tap < size * size; ++tap) {
        body(chunk, tap * channels_ + channels(chunk).begin,
             filter_offset(chunk, tap / size, filters) + tap % size * elements(chunk));
      }
    }
  }

  const std::int64_t size;

 private:
  std::int64_t padding_, height_, width_, channels_, lanes_, count_;
};

/// Each value of the output gradient adds its filter to the pixels under it. A pixel has too few
/// such values to cut the filters into blocks for the L1 cache.
class InputGradient {
 public:
  InputGradient(const ops::ConvolutionInputGradient& op, WorkspaceClaim claim)
      : op_(op),
        chunks_(op.input_gradient, op.window),
        filters_(op.weight.rows()),
        pixels_(op.output_gradient.row_elements() / filters_),
        filter_indices_(first_indices(filters_)),
        corners_(chunks_.corners(op.output_gradient)),
        workers_(thread_count()),
        weights_(claim, 1, chunks_.filter_elements(filters_)),
        sparse_(claim, workers_, pixels_, filters_),
        sums_(claim, workers_, chunks_.padded_pixels() * chunks_.elements()) {}

  void operator()(const Frame& frame) const {
    std::fill_n(weights_[0], chunks_.filter_elements(filters_), 0.0F);
    chunks_.for_each_tap(filters_, [&](std::int64_t chunk, std::int64_t from, std::int64_t to) {
      copy_matrix({frame.at(op_.weight) + from, op_.weight.row_elements()}, filters_,
                  chunks_.channels(chunk).size(), weights_[0] + to,
                  chunks_.size * chunks_.elements(chunk));
    });
    for_each_block_stealing(
        op_.input_gradient.rows(), 1, workers_, [&](std::int64_t worker, Range image) {
          const float* above = frame.at(op_.output_gradient) + image.begin * pixels_ * filters_;
          compress({above, filters_}, corners_, filter_indices_, sparse_[worker]);
          for (std::int64_t chunk = 0; chunk < chunks_.count(); ++chunk) {
            sum_chunk(worker, chunk);
            store_chunk(frame, sums_[worker], image.begin, chunk);
          }
        });
  }

 private:
  void sum_chunk(std::int64_t worker, std::int64_t chunk) const {
    const std::int64_t pixel = chunks_.elements(chunk);
    std::fill_n(sums_[worker], chunks_.padded_pixels() * pixel, 0.0F);
    for (std::int64_t tap_row = 0; tap_row < chunks_.size; ++tap_row) {
      SparseProduct{pixels_,
                    chunks_.size * pixel / vector_lanes(),
                    sparse_[worker],
                    weights_[0] + chunks_.filter_offset(chunk, tap_row, filters_),
                    chunks_.size * pixel,
                    sums_[worker] + tap_row * chunks_.padded_width() * pixel,
                    pixel}
          .run();
    }
  }

  void store_chunk(const Frame& frame, const float* sums, std::int64_t image,
                   std::int64_t chunk) const {
    const ops::Operand& result = op_.input_gradient;
    chunks_.for_each_row(chunk, [&](std::int64_t at, std::int64_t from) {
      at += image * result.row_elements();
      const Matrix row{sums + from, chunks_.elements(chunk)};
      const std::int64_t columns = chunks_.channels(chunk).size();
      if (!op_.gate.present())
        return copy_matrix(row, result.shape[2], columns, frame.at(result) + at, result.channels());
      copy_where_positive(row, frame.at(op_.gate) + at, result.shape[2], columns,
                          frame.at(result) + at, result.channels());
    });
  }

  ops::ConvolutionInputGradient op_;
  Chunks chunks_;
  std::int64_t filters_;
  std::int64_t pixels_;
  std::vector<std::int32_t> filter_indices_;
  std::vector<std::int32_t> corners_;
  std::int64_t workers_;
  WorkerScratch weights_;
  SparseScratch sparse_;
  WorkerScratch sums_;
};

/// Each value of the output gradient adds the pixels under it to its filter.
class WeightGradient {
 public:
  WeightGradient(const ops::ConvolutionWeightGradient& op, WorkspaceClaim claim)
      : op_(op),
        chunks_(op.input, op.window),
        filters_(op.weight_gradient.rows()),
        pixels_(op.output_gradient.row_elements() / filters_),
        blocks_(divide_up(pixels_, kSparseBlockElements / chunks_.elements())),
        filter_indices_(first_indices(filters_)),
        corners_(chunks_.corners(op.output_gradient)),
        workers_(std::min(partial_sum_count(op.weight_gradient.elements()), op.input.rows())),
        transposed_(claim, workers_, filters_ * divide_up(pixels_, blocks_)),
        sparse_(claim, workers_ * blocks_, filters_, divide_up(pixels_, blocks_)),
        images_(claim, workers_, chunks_.padded_pixels() * chunks_.elements()),
        sums_(claim, workers_, chunks_.filter_elements(filters_)),
        bias_sums_(claim, workers_, filters_) {}

  void operator()(const Frame& frame) const {
    for_each_share(op_.input.rows(), workers_, [&](std::int64_t worker, Range images) {
      std::fill_n(sums_[worker], chunks_.filter_elements(filters_), 0.0F);
      std::fill_n(bias_sums_[worker], filters_, 0.0F);
      for (std::int64_t image = images.begin; image < images.end; ++image) {
        compress_image(frame.at(op_.output_gradient) + image * pixels_ * filters_, worker);
        for (std::int64_t chunk = 0; chunk < chunks_.count(); ++chunk)
          add_chunk(frame.at(op_.input) + image * op_.input.row_elements(), worker, chunk);
      }
    });
    for (std::int64_t worker = 1; worker < workers_; ++worker)
      add_to(sums_[0], sums_[worker], chunks_.filter_elements(filters_));
    chunks_.for_each_tap(filters_, [&](std::int64_t chunk, std::int64_t to, std::int64_t from) {
      copy_matrix({sums_[0] + from, chunks_.size * chunks_.elements(chunk)}, filters_,
                  chunks_.channels(chunk).size(), frame.at(op_.weight_gradient) + to,
                  op_.weight_gradient.row_elements(), op_.write);
    });
    add_up(bias_sums_, workers_, op_.bias_gradient, op_.write, frame);
  }

 private:
  /// Lists each filter's values by block of pixels, and adds them to its bias.
  void compress_image(const float* above, std::int64_t worker) const {
    for (std::int64_t block = 0; block < blocks_; ++block) {
      const Range pixels = share_of(pixels_, blocks_, block);
      copy_matrix({above + pixels.begin * filters_, 1, filters_}, filters_, pixels.size(),
                  transposed_[worker], pixels.size());
      const SparseRows rows = sparse_[worker * blocks_ + block];
      compress({transposed_[worker], pixels.size()}, filter_indices_, part_of(corners_, pixels),
               rows);
      for (const SparseRows::Row row : std::span(rows.rows, filters_))
        bias_sums_[worker][row.index] +=
            std::reduce(rows.values + row.begin, rows.values + row.end);
    }
  }

  void add_chunk(const float* image, std::int64_t worker, std::int64_t chunk) const {
    const std::int64_t pixel = chunks_.elements(chunk);
    std::fill_n(images_[worker], chunks_.padded_pixels() * pixel, 0.0F);
    chunks_.for_each_row(chunk, [&](std::int64_t from, std::int64_t to) {
      copy_matrix({image + from, op_.input.channels()}, op_.input.shape[2],
                  chunks_.channels(chunk).size(), images_[worker] + to, pixel);
    });
    for (std::int64_t block = 0; block < blocks_; ++block) {
      for (std::int64_t tap_row = 0; tap_row < chunks_.size; ++tap_row) {
        SparseProduct{filters_,
                      chunks_.size * pixel / vector_lanes(),
                      sparse_[worker * blocks_ + block],
                      images_[worker] + tap_row * chunks_.padded_width() * pixel,
                      pixel,
                      sums_[worker] + chunks_.filter_offset(chunk, tap_row, filters_),
                      chunks_.size * pixel}
            .run();
      }
    }
  }

  ops::ConvolutionWeightGradient op_;
  Chunks chunks_;
  std::int64_t filters_;
  std::int64_t pixels_;
  /// An image's pixels are cut into this many blocks.
  std::int64_t blocks_;
  std::vector<std::int32_t> filter_indices_;
  std::vector<std::int32_t> corners_;
  std::int64_t workers_;
  WorkerScratch transposed_;
  SparseScratch sparse_;
  WorkerScratch images_, sums_, bias_sums_;
};

}  // namespace

Kernel skipping_zeros(const ops::ConvolutionInputGradient& op, Kernel dense, Workspace& workspace) {
  if (op.bf16 || !Chunks::suit(op.input_gradient, op.output_gradient, op.window)) return dense;
  return by_density(op.output_gradient, kMostDensity, InputGradient(op, WorkspaceClaim(workspace)),
                    std::move(dense));
}

Kernel skipping_zeros(const ops::ConvolutionWeightGradient& op, Kernel dense,
                      Workspace& workspace) {
  // Each worker has its own copy of the gradient, and one of them adds those up.
  constexpr std::int64_t kMostSumElements = 4 << 20;
  const std::int64_t elements = op.weight_gradient.elements();
  if (op.bf16 || !Chunks::suit(op.input, op.output_gradient, op.window) ||
      partial_sum_count(elements) * elements > kMostSumElements)
    return dense;
  return by_density(op.output_gradient, kMostDensity, WeightGradient(op, WorkspaceClaim(workspace)),
                    std::move(dense));
}

}  // namespace halay::cpu
