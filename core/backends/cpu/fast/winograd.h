#pragma once

#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/fast/winograd_transforms.h"
#include "core/backends/cpu/threads.h"

// This header holds what the Winograd kernels share.
//
// Computed directly, a 4x4 output tile of a 3x3 convolution takes 144 multiplications for each pair
// of channels. Winograd's algorithm transforms the tile and the filter into values at 36 points,
// and needs one multiplication at each. For a 5x5 filter it needs 64 instead of 400. Over all tiles
// and channels, the work at each point is one matrix product.
namespace halay::cpu {

inline bool suits_winograd(const Tiling& tiling, const ops::Window& window) {
  // Transforming the filters does not pay off with few tiles, and transforming the images does not
  // pay off with few channels.
  constexpr std::int64_t kLeast = 16;
  // Direct products in bfloat16 are twice as fast as in float32, and win if the filters are large.
  if (tiling.bf16 && tiling.tiles() < std::max(tiling.input[3], tiling.output[3])) return false;
  return window.stride == 1 && (window.size == 3 || window.size == 5) &&
         std::min({tiling.input[3], tiling.output[3], tiling.tiles()}) >= kLeast &&
         std::min(tiling.output[1], tiling.output[2]) > 2;
}

/// Scratch planes in the workspace, with one set for each worker.
class PlaneScratch {
 public:
  PlaneScratch(WorkspaceClaim& claim, std::int64_t workers, std::int64_t planes, std::int64_t rows,
               std::int64_t columns)
      : row_stride_(odd_lines(columns)),
        plane_stride_(odd_lines(rows * row_stride_)),
        scratch_(claim, workers, planes * plane_stride_) {}

  Planes operator[](std::int64_t worker) const {
    return {scratch_[worker], plane_stride_, row_stride_};
  }

 private:
  std::int64_t row_stride_;
  std::int64_t plane_stride_;
  WorkerScratch scratch_;
};

}  // namespace halay::cpu
