#pragma once

#include <algorithm>

#include "core/device/workspace.h"
#include "halay/device/kernel.h"

// These are halay's own kernels for the most expensive ops. Each function returns an empty kernel
// if it does not support the shape, or if oneDNN is faster for it. The choice depends only on
// shapes and values, and never on timing, so runs are reproducible.
namespace halay::cpu {

Kernel blocked_product(const ops::MatrixProduct& op, Workspace& workspace);

/// Winograd's algorithm handles 3x3 and 5x5 filters with a stride of 1.
Kernel by_winograd(const ops::Convolution& op, Workspace& workspace);
Kernel by_winograd(const ops::ConvolutionInputGradient& op, Workspace& workspace);
Kernel by_winograd(const ops::ConvolutionWeightGradient& op, Workspace& workspace);

/// The patch (im2col) kernels handle strided convolutions, and those with few input channels, such
/// as a network's first layer. The input-gradient kernel does not apply the op's `gate`.
Kernel by_patches(const ops::Convolution& op, Workspace& workspace);
Kernel by_patches(const ops::ConvolutionInputGradient& op, Workspace& workspace);
Kernel by_patches(const ops::ConvolutionWeightGradient& op, Workspace& workspace);

/// These kernels are for ops with `bf16`, and need AVX512-BF16.
Kernel by_pairs(const ops::Convolution& op, Workspace& workspace);
Kernel by_pairs(const ops::ConvolutionInputGradient& op, Workspace& workspace);
Kernel by_pairs(const ops::ConvolutionWeightGradient& op, Workspace& workspace);

/// These return a kernel that skips a factor's zeros whenever it has many, and otherwise runs
/// `dense`.
Kernel skipping_zeros(const ops::MatrixProduct& op, Kernel dense, Workspace& workspace);
Kernel skipping_zeros(const ops::ConvolutionInputGradient& op, Kernel dense, Workspace& workspace);
Kernel skipping_zeros(const ops::ConvolutionWeightGradient& op, Kernel dense, Workspace& workspace);

/// Returns a stride of an odd number of cache lines, which spreads rows over all cache sets.
inline std::int64_t odd_lines(std::int64_t elements) { return (divide_up(elements, 16) | 1) * 16; }

/// Scratch memory in the workspace, with a separate region for each worker.
class WorkerScratch {
 public:
  WorkerScratch(WorkspaceClaim& claim, std::int64_t workers, std::int64_t elements)
      : stride_(round_up(elements, 64)), all_(claim.take<float>(workers * stride_)) {}

  float* operator[](std::int64_t worker) const { return all_.get() + worker * stride_; }

 private:
  std::int64_t stride_;
  Scratch<float> all_;
};

inline void add_to(float* sums, const float* terms, std::int64_t count) {
  std::transform(sums, sums + count, terms, sums, std::plus());
}

inline void rectify(float* values, std::int64_t count) {
  std::transform(values, values + count, values, [](float value) { return value < 0 ? 0 : value; });
}

/// Sums the workers' `parts` into `result`, in worker order. Does nothing if `result` is absent.
inline void add_up(const WorkerScratch& parts, std::int64_t workers, const ops::Operand& result,
                   ops::Write write, const Frame& frame) {
  if (!result.present()) return;
  if (write == ops::Write::kReplace) std::fill_n(frame.at(result), result.elements(), 0.0F);
  for (std::int64_t worker = 0; worker < workers; ++worker)
    add_to(frame.at(result), parts[worker], result.elements());
}

}  // namespace halay::cpu
