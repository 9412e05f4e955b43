#pragma once

#include <algorithm>
#include <array>

#include "core/backends/cuda/compile.h"

// All CUDA-specific syntax is in this header. A kernel is a plain struct, so the tests can run it
// on a CPU by replacing this one file.
#define HALAY_DEVICE __device__

namespace halay::cuda {

/// The threads of one CUDA block.
struct Team {
  static constexpr int kThreads = 256;

  /// Calls `step(thread)` on every thread, and waits for all of them. A kernel may access shared
  /// memory only inside such a step.
  template <class Step>
  __device__ void each(const Step& step) const {
    step(static_cast<int>(threadIdx.x));
    __syncthreads();
  }
};

template <class Body>
__global__ void __launch_bounds__(Team::kThreads) for_each_index(std::int64_t count, Body body) {
  const std::int64_t stride = std::int64_t{gridDim.x} * Team::kThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * Team::kThreads + threadIdx.x; i < count;
       i += stride) {
    body(i);
  }
}

template <class Body>
__global__ void __launch_bounds__(Team::kThreads) for_each_team(std::int64_t count, Body body) {
  __shared__ typename Body::Shared shared;
  for (std::int64_t i = blockIdx.x; i < count; i += gridDim.x) body(Team(), shared, i);
}

template <class Body>
void launch_blocks(void (*kernel)(std::int64_t, Body), std::int64_t blocks, std::int64_t count,
                   Body body, cudaStream_t stream) {
  if (count == 0) return;
  std::array<void*, 2> arguments{&count, &body};
  const dim3 grid(static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 20)));
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, dim3(Team::kThreads),
                         arguments.data(), 0, stream),
        "launching a kernel");
}

/// Calls `body(i)` for each i below `count`.
template <class Body>
void launch(std::int64_t count, const Body& body, cudaStream_t stream) {
  launch_blocks(for_each_index<Body>, divide_up(count, Team::kThreads), count, body, stream);
}

/// Calls `body(team, shared, i)` for each i below `count`, on one block each. `shared` is an
/// uninitialised Body::Shared in the block's shared memory.
template <class Body>
void launch_teams(std::int64_t count, const Body& body, cudaStream_t stream) {
  launch_blocks(for_each_team<Body>, count, count, body, stream);
}

}  // namespace halay::cuda
