#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "core/backends/cuda/compile.h"
#include "tests/stand_ins/machine.h"

// This header replaces the real launch.h. It runs the threads one by one in reverse order, so a
// kernel that depends on their order gives a wrong result.
#define HALAY_DEVICE

namespace halay::cuda {

struct Team {
  static constexpr int kThreads = 256;

  template <class Step>
  void each(const Step& step) const {
    for (int thread = kThreads - 1; thread >= 0; --thread) step(thread);
  }
};

template <class Body, class Run>
void enqueue_kernel(Body body, cudaStream_t stream, const Run& run) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 4096);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&body);
  stand_in::refuse_host_pointers(std::as_bytes(std::span(&body, 1)));
#endif
  stand_in::enqueue(stream, [=] { run(body); });
}

template <class Body>
void launch(std::int64_t count, const Body& body, cudaStream_t stream) {
  enqueue_kernel(body, stream, [count](const Body& kernel) {
    for (std::int64_t i = count - 1; i >= 0; --i) kernel(i);
  });
}

template <class Body>
void launch_teams(std::int64_t count, const Body& body, cudaStream_t stream) {
  enqueue_kernel(body, stream, [count](const Body& kernel) {
    typename Body::Shared shared;
    static_assert(sizeof shared <= 48 << 10);
    for (std::int64_t i = count - 1; i >= 0; --i) {
      std::memset(static_cast<void*>(&shared), 0xFF, sizeof shared);
      kernel(Team(), shared, i);
    }
  });
}

}  // namespace halay::cuda
