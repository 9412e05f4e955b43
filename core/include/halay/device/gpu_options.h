#pragma once

namespace halay {

struct GpuOptions {
  /// Lets convolutions and matrix products round their factors to 10 bits, on Ampere and later.
  bool tf32 = false;
  /// Keeps to algorithms that give the same bits each time.
  bool deterministic = true;
};

}  // namespace halay
