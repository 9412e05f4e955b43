#pragma once

#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/fast/product.h"
#include "core/backends/cpu/fast/winograd_transforms.h"
#include "core/backends/cpu/threads.h"

// What the Winograd kernels share.
//
// A 4x4 tile of a 3x3 convolution takes 144 multiplications for each pair of channels. Moved to 36
// points, it takes one at each; a 5x5 one takes 64 instead of 400. Over many tiles and channels,
// each point is one matrix product.
namespace halay::cpu {

inline bool suits_winograd(const Tiling& tiling, const ops::Window& window) {
  // With few tiles the filters' transform costs more than it saves, and with few channels the
  // images'.
  constexpr std::int64_t kLeast = 16;
  return window.stride == 1 && (window.size == 3 || window.size == 5) &&
         std::min({tiling.input[3], tiling.output[3], tiling.tiles()}) >= kLeast &&
         std::min(tiling.output[1], tiling.output[2]) > 2;
}

/// Whether all tiles are moved to the points at once, and the filters piece by piece. Otherwise it
/// is the other way round. The smaller is the one to keep, and the filters may need `copies`.
inline bool keeps_tiles(const Tiling& tiling, std::int64_t copies = 1) {
  return tiling.tiles() < copies * tiling.output[3];
}

/// Planes in the workspace, for each worker. Strides are odd counts of cache lines, which spreads
/// rows and planes over all sets of the cache.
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
  static std::int64_t odd_lines(std::int64_t elements) {
    return (divide_up(elements, 16) | 1) * 16;
  }

  std::int64_t row_stride_;
  std::int64_t plane_stride_;
  WorkerScratch scratch_;
};

}  // namespace halay::cpu
