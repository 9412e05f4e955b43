#pragma once

#include <string>

namespace halay::cuda {

struct PinnedGpu {
  /// The GPU's index among those that are visible to this process.
  int number = 0;
  std::string name;
  /// The UUID, in the form that nvidia-smi prints.
  std::string uuid;

  /// Makes this GPU current for the calling thread. Each thread must do so for itself.
  void select() const;
};

/// Chooses this rank's GPU. This is the process's first use of CUDA; see `open_gpu`.
PinnedGpu pin_gpu(int local_rank);

}  // namespace halay::cuda
