#pragma once

namespace halay {

struct GpuOptions {
  /// Lets convolutions and matrix products round their inputs to a 10-bit mantissa, on Ampere and
  /// later GPUs.
  bool tf32 = false;
  /// Uses only algorithms that give the same bits in every run.
  bool deterministic = true;
};

}  // namespace halay
