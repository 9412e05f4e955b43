#pragma once

#include "core/backends/cuda/launch.h"

namespace halay::cuda {

/// One value for each thread of a team.
template <class T>
using Slots = std::array<T, Team::kThreads>;

/// Reduces the slots in place. Afterwards slots[i], for i below `kept`, holds the sum of all slots
/// whose index is i modulo `kept`, which must be a power of two. The additions have a fixed order
/// and use no atomics, so results are reproducible.
template <class T>
HALAY_DEVICE void fold(Team team, Slots<T>& slots, int kept = 1) {
  for (int half = Team::kThreads / 2; half >= kept; half /= 2) {
    team.each([&](int thread) {
      if (thread < half) slots[thread] = slots[thread] + slots[thread + half];
    });
  }
}

}  // namespace halay::cuda
