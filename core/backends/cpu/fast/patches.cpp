#include <cstring>

#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/threads.h"

// This file computes a convolution as a matrix product (im2col). The matrix has one row for each
// output pixel, which holds the patch of input under that pixel's window. Only one block of rows is
// built at a time, so that it stays in the cache.
namespace halay::cpu {
namespace {

constexpr std::int64_t kBlockPixels = 96;
/// Each worker accumulates its own copy of the whole weight gradient. This limit on their total
/// size gives large filters fewer workers.
constexpr std::int64_t kMostSumElements = 16 << 20;

class Patches {
 public:
  Patches(const Shape& input, const Shape& output, const ops::Window& window)
      : window_(window),
        height_(input[1]),
        width_(input[2]),
        channels_(input[3]),
        output_height_(output[1]),
        output_width_(output[2]) {}

  std::int64_t elements() const { return window_.size * window_.size * channels_; }
  /// The distance between rows. It leaves room for a column of ones, and for `gather` to write past
  /// the end of a patch.
  std::int64_t stride() const { return (divide_up(elements() + 3 * kRun, 16) | 1) * 16; }
  std::int64_t per_image() const { return output_height_ * output_width_; }

  /// Cuts `pixels` into blocks of at most kBlockPixels, and calls `body` for each.
  template <class Body>
  void for_each_block(Range pixels, const Body& body) const {
    for (std::int64_t first = pixels.begin; first < pixels.end; first += kBlockPixels)
      body(Range{first, std::min(first + kBlockPixels, pixels.end)});
  }

  void gather(std::span<const float> input, Range pixels, float* patches) const {
    const std::int64_t line = window_.size * channels_;
    // In a first layer, a window's rows are too short to be worth a call to memcpy.
    if (line <= kRun) return gather_short<kRun>(input, pixels, patches);
    if (line <= 3 * kRun / 2) return gather_short<3 * kRun / 2>(input, pixels, patches);
    if (line <= 3 * kRun) return gather_short<3 * kRun>(input, pixels, patches);
    for_each_line(pixels, [=](std::int64_t at, std::int64_t source, Range inside) {
      if (inside.size() < line) std::fill_n(patches + at, line, 0.0F);
      if (!inside.empty())
        std::copy_n(&input[source + inside.begin], inside.size(), patches + at + inside.begin);
    });
  }

  /// Adds each patch back into `input` (col2im). This is the transpose of `gather`.
  void scatter(const float* patches, Range pixels, float* input) const {
    for_each_line(pixels, [=](std::int64_t at, std::int64_t source, Range inside) {
      if (!inside.empty())
        add_to(input + source + inside.begin, patches + at + inside.begin, inside.size());
    });
  }

 private:
  static constexpr std::int64_t kRun = 8;

  /// Copies a fixed kLength elements for each row of a window. The next row overwrites the excess.
  template <int kLength>
  void gather_short(std::span<const float> input, Range pixels, float* patches) const {
    const std::int64_t line = window_.size * channels_;
    for_each_line(pixels, [=](std::int64_t at, std::int64_t source, Range inside) {
      if (inside.size() == line && source + kLength <= std::ssize(input)) [[likely]] {
        std::memcpy(patches + at, &input[source], kLength * sizeof(float));
        return;
      }
      for (std::int64_t i = 0; i < line; ++i)
        patches[at + i] = i >= inside.begin && i < inside.end ? input[source + i] : 0;
    });
  }

  /// Calls `body(at, source, inside)` for each row of each window. `at` is the row's offset in the
  /// patches, `source` is its offset in the input, and `inside` is the part that is not padding.
  template <class Body>
  void for_each_line(Range pixels, const Body& body) const {
    const Patches p = *this;
    const std::int64_t size = p.window_.size;
    const std::int64_t row_stride = stride();
    std::int64_t x = pixels.begin % p.output_width_;
    std::int64_t y = pixels.begin % per_image() / p.output_width_;
    std::int64_t image = pixels.begin / per_image();
    for (std::int64_t row = 0; row < pixels.size(); ++row) {
      const std::int64_t left = x * p.window_.stride - p.window_.padding;
      const std::int64_t top = y * p.window_.stride - p.window_.padding;
      const Range inside{std::max<std::int64_t>(-left, 0) * p.channels_,
                         std::min(size, p.width_ - left) * p.channels_};
      for (std::int64_t line = 0; line < size; ++line) {
        body(row * row_stride + line * size * p.channels_,
             ((image * p.height_ + top + line) * p.width_ + left) * p.channels_,
             top + line >= 0 && top + line < p.height_ ? inside : Range{});
      }
      if (++x < p.output_width_) continue;
      x = 0;
      if (++y < p.output_height_) continue;
      y = 0;
      ++image;
    }
  }

  ops::Window window_;
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t channels_;
  std::int64_t output_height_;
  std::int64_t output_width_;
};

bool suits_patches(const ops::Operand& input, const ops::Operand& output,
                   const ops::Window& window) {
  return output.channels() >= vector_lanes() && (input.channels() <= 4 || window.stride > 1);
}

void pack_together(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed) {
  const std::int64_t blocks = std::min<std::int64_t>(thread_count(), column_panels(columns));
  for_each_share(blocks, blocks, [&](std::int64_t block, Range /*share*/) {
    const Range own = column_block(columns, blocks, block);
    pack(matrix.from(0, own.begin), rows, own.size(), packed + own.begin * rows);
  });
}

/// Transposes `rows` of `sums` into the weight gradient. `sums` has one row for each element of a
/// patch, followed by one for the bias if the op has a bias.
void store_transposed(const float* sums, Range rows, const ops::ConvolutionWeightGradient& op,
                      const Frame& frame) {
  constexpr std::int64_t kRowsAtOnce = 16;
  const std::int64_t outputs = op.weight_gradient.rows();
  const std::int64_t elements = op.weight_gradient.row_elements();
  float* weights = frame.at(op.weight_gradient);
  float* bias = frame.at(op.bias_gradient);
  for (std::int64_t first = rows.begin; first < rows.end; first += kRowsAtOnce) {
    for (std::int64_t output = 0; output < outputs; ++output) {
      for (std::int64_t row = first; row < std::min(first + kRowsAtOnce, rows.end); ++row) {
        float& result = row < elements ? weights[output * elements + row] : bias[output];
        result = op.write == ops::Write::kAdd ? result + sums[row * outputs + output]
                                              : sums[row * outputs + output];
      }
    }
  }
}

std::span<const float> values_of(const ops::Operand& operand, const Frame& frame) {
  return {frame.at(operand), static_cast<std::size_t>(operand.elements())};
}

}  // namespace

Kernel by_patches(const ops::Convolution& op, Workspace& workspace) {
  if (!suits_patches(op.input, op.output, op.window)) return {};
  const Patches patches(op.input.shape, op.output.shape, op.window);
  const std::int64_t outputs = op.output.channels();
  const std::int64_t workers = thread_count();
  WorkspaceClaim claim(workspace);
  const WorkerScratch filters(claim, 1, patches.elements() * round_up(outputs, vector_lanes()));
  const WorkerScratch blocks(claim, workers, kBlockPixels * patches.stride());
  return [=](const Frame& frame) {
    pack_together(Matrix{frame.at(op.weight), patches.elements()}.transposed(), patches.elements(),
                  outputs, filters[0]);
    const std::int64_t all_pixels = op.output.elements() / outputs;
    for_each_block_stealing(all_pixels, kBlockPixels, workers,
                            [&](std::int64_t worker, Range pixels) {
                              patches.gather(values_of(op.input, frame), pixels, blocks[worker]);
                              const std::span result(frame.at(op.output) + pixels.begin * outputs,
                                                     pixels.size() * outputs);
                              Product{pixels.size(),
                                      outputs,
                                      patches.elements(),
                                      {blocks[worker], patches.stride()},
                                      {filters[0]},
                                      result.data(),
                                      outputs,
                                      {frame.at(op.bias)}}
                                  .run();
                              if (op.relu)
                                std::transform(result.begin(), result.end(), result.begin(),
                                               [](float value) { return value < 0 ? 0 : value; });
                            });
  };
}

Kernel by_patches(const ops::ConvolutionInputGradient& op, Workspace& workspace) {
  const Patches patches(op.input_gradient.shape, op.output_gradient.shape, op.window);
  if (!suits_patches(op.input_gradient, op.output_gradient, op.window) ||
      patches.elements() < vector_lanes())
    return {};
  const std::int64_t outputs = op.output_gradient.channels();
  const std::int64_t workers = thread_count();
  WorkspaceClaim claim(workspace);
  const WorkerScratch filters(claim, 1, outputs * round_up(patches.elements(), vector_lanes()));
  const WorkerScratch blocks(claim, workers, kBlockPixels * patches.stride());
  return [=](const Frame& frame) {
    pack_together({frame.at(op.weight), patches.elements()}, outputs, patches.elements(),
                  filters[0]);
    // Overlapping windows add to the same pixels, so each worker takes whole images.
    for_each_share(op.input_gradient.rows(), workers, [&](std::int64_t worker, Range images) {
      float* gradient = frame.at(op.input_gradient);
      std::fill_n(gradient + images.begin * op.input_gradient.row_elements(),
                  images.size() * op.input_gradient.row_elements(), 0.0F);
      patches.for_each_block(
          {images.begin * patches.per_image(), images.end * patches.per_image()},
          [&](Range pixels) {
            Product{
                pixels.size(),   patches.elements(),
                outputs,         {frame.at(op.output_gradient) + pixels.begin * outputs, outputs},
                {filters[0]},    blocks[worker],
                patches.stride()}
                .run();
            patches.scatter(blocks[worker], pixels, gradient);
          });
    });
  };
}

Kernel by_patches(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  if (!suits_patches(op.input, op.output_gradient, op.window)) return {};
  const Patches patches(op.input.shape, op.output_gradient.shape, op.window);
  const std::int64_t outputs = op.output_gradient.channels();
  const std::int64_t all_pixels = op.output_gradient.elements() / outputs;
  const std::int64_t workers =
      std::min({std::int64_t{thread_count()}, divide_up(all_pixels, kBlockPixels),
                divide_up(kMostSumElements, op.weight_gradient.elements())});
  // The bias is treated as the weight of an extra input that is always 1.
  const std::int64_t rows = patches.elements() + (op.bias_gradient.present() ? 1 : 0);
  WorkspaceClaim claim(workspace);
  const WorkerScratch blocks(claim, workers, kBlockPixels * patches.stride());
  const WorkerScratch packed_gradients(claim, workers,
                                       kBlockPixels * round_up(outputs, vector_lanes()));
  const WorkerScratch sums(claim, workers, rows * outputs);
  return [=](const Frame& frame) {
    for_each_share(all_pixels, workers, [&](std::int64_t worker, Range own) {
      patches.for_each_block(own, [&](Range pixels) {
        patches.gather(values_of(op.input, frame), pixels, blocks[worker]);
        for (std::int64_t row = 0; row < pixels.size(); ++row)
          blocks[worker][row * patches.stride() + patches.elements()] = 1;
        const float* gradient = frame.at(op.output_gradient) + pixels.begin * outputs;
        pack({gradient, outputs}, pixels.size(), outputs, packed_gradients[worker]);
        Product{rows,
                outputs,
                pixels.size(),
                {blocks[worker], 1, patches.stride()},
                {packed_gradients[worker]},
                sums[worker],
                outputs,
                {pixels.begin > own.begin ? sums[worker] : nullptr, outputs},
                {gradient + pixels.size() * outputs, pixels.size() * outputs, 1}}
            .run();
      });
    });
    parallel_for(rows, outputs, [&](Range own) {
      for (std::int64_t worker = 1; worker < workers; ++worker)
        add_to(sums[0] + own.begin * outputs, sums[worker] + own.begin * outputs,
               own.size() * outputs);
      store_transposed(sums[0], own, op, frame);
    });
  };
}

}  // namespace halay::cpu
