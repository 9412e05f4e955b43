#pragma once

#include <string>

namespace halay::cuda {

struct PinnedGpu {
  /// Among those that this process sees.
  int number = 0;
  std::string name;
  /// As nvidia-smi spells it.
  std::string uuid;

  /// Makes it the calling thread's current GPU, which each thread must do for itself.
  void select() const;
};

/// The first use of CUDA in a process; see `open_gpu`.
PinnedGpu pin_gpu(int local_rank);

}  // namespace halay::cuda
