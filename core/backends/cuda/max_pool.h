#pragma once

#include "core/backends/cuda/compile.h"

// These launch the kernels of max pooling. A window's winner is its first largest input.
namespace halay::cuda {

struct Pooling {
  Shape input, output;
  ops::Window window;
};

void pool_values(const Pooling& pooling, kernels::Floats input, kernels::Floats output,
                 cudaStream_t stream);

/// Writes each winner's place in its window, counted row by row.
void find_winners(const Pooling& pooling, kernels::Floats input, kernels::Floats winners,
                  cudaStream_t stream);

/// Each input sums the gradients of the windows that it has won, which needs no atomics.
void gather_gradient(const Pooling& pooling, kernels::Floats winners, kernels::Floats above,
                     kernels::Floats below, cudaStream_t stream);

/// Does the work of both functions above in one pass, for windows that have no padding and do not
/// overlap.
void scatter_gradient(const Pooling& pooling, kernels::Floats input, kernels::Floats above,
                      kernels::Floats below, cudaStream_t stream);

}  // namespace halay::cuda
