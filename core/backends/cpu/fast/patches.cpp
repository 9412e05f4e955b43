
#include "core/backends/cpu/fast/patches.h"

#include "core/backends/cpu/fast/product.h"

// This file computes a convolution as a matrix product (im2col). The matrix has one row for each
// output pixel, which holds the patch of input under that pixel's window. Only one block of rows is
// built at a time, so that it stays in the cache.
namespace halay::cpu {
namespace {

/// Each worker accumulates its own copy of the whole weight gradient. This limit on their total
/// size gives large filters fewer workers.
constexpr std::int64_t kMostSumElements = 16 << 20;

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
                              if (op.relu) rectify(result.data(), std::ssize(result));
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
    patches.add_up(op.input_gradient, frame, workers, [&](std::int64_t worker, Range pixels) {
      const Matrix above{frame.at(op.output_gradient) + pixels.begin * outputs, outputs};
      Product{pixels.size(), patches.elements(), outputs,         above,
              {filters[0]},  blocks[worker],     patches.stride()}
          .run();
      return blocks[worker];
    });
  };
}

Kernel by_patches(const ops::ConvolutionWeightGradient& op, Workspace& workspace) {
  if (!suits_patches(op.input, op.output_gradient, op.window)) return {};
  const Patches patches(op.input.shape, op.output_gradient.shape, op.window);
  const std::int64_t outputs = op.output_gradient.channels();
  const std::int64_t all_pixels = op.output_gradient.elements() / outputs;
  const std::int64_t workers = std::min(
      {partial_sum_count(op.weight_gradient.elements()), divide_up(all_pixels, kBlockPixels),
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
