#pragma once

#include "core/backends/cuda/launch.h"

namespace halay::cuda {

/// One value for each thread of a team.
template <class T>
using Slots = std::array<T, Team::kThreads>;

/// Leaves in slots[i], for i below `kept`, the sum of all slots whose index is i modulo `kept`, a
/// power of two. The order is fixed, so there are no atomics and results repeat.
template <class T>
HALAY_DEVICE void fold(Team team, Slots<T>& slots, int kept = 1) {
  for (int half = Team::kThreads / 2; half >= kept; half /= 2) {
    team.each([&](int thread) {
      if (thread < half) slots[thread] = slots[thread] + slots[thread + half];
    });
  }
}

}  // namespace halay::cuda
