#include "core/backends/cuda/max_pool.h"

namespace halay::cuda {

using kernels::floats;

Kernel compile(const ops::MaxPool& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    pool_values({op.input.shape, op.output.shape, op.window}, floats(op.input, frame),
                floats(op.output, frame), stream);
  };
}

// The winners are found again, because an output that is rounded to bfloat16 may equal no input.
Kernel compile(const ops::MaxPoolGradient& op, const Backend& backend) {
  const Pooling pooling{op.input.shape, op.output.shape, op.window};
  const bool is_disjoint = op.window.size <= op.window.stride && op.window.padding == 0;
  // Whole numbers up to 256 are exact in bfloat16.
  const bool narrow = op.window.size * op.window.size <= 256;
  const auto room = WorkspaceClaim(backend.workspace)
                        .take(is_disjoint ? 0 : op.output.elements() * (narrow ? 2 : 4));
  return [=, stream = backend.stream](const Frame& frame) {
    const kernels::Floats input = floats(op.input, frame);
    const kernels::Floats above = floats(op.output_gradient, frame);
    const kernels::Floats below = floats(op.input_gradient, frame);
    if (is_disjoint) return scatter_gradient(pooling, input, above, below, stream);
    const kernels::Floats winners{room.get(), narrow};
    find_winners(pooling, input, winners, stream);
    gather_gradient(pooling, winners, above, below, stream);
  };
}

}  // namespace halay::cuda
