#include "halay/data/augmentation.h"

#include <algorithm>

#include "core/base/random.h"

namespace halay {

void Augmentation::apply(std::span<const float> image, const Shape& shape, const Random& random,
                         std::span<float> result) const {
  const std::int64_t height = shape[0];
  const std::int64_t width = shape[1];
  const std::int64_t channels = shape[2];
  const auto shift = [&](std::uint64_t axis, std::int64_t extent) {
    return crop ? random.below(axis, 2 * (extent / 8) + 1) - extent / 8 : 0;
  };
  const std::int64_t down = shift(0, height);
  const std::int64_t across = shift(1, width);
  const bool mirror = flip && random.below(2, 2) == 1;

  std::fill(result.begin(), result.end(), 0.0F);
  for (std::int64_t y = std::max<std::int64_t>(-down, 0); y < std::min(height, height - down);
       ++y) {
    for (std::int64_t x = std::max<std::int64_t>(-across, 0); x < std::min(width, width - across);
         ++x) {
      const float* from = &image[((y + down) * width + x + across) * channels];
      float* to = &result[(y * width + (mirror ? width - 1 - x : x)) * channels];
      for (std::int64_t c = 0; c < channels; ++c) to[c] = from[c];
    }
  }
}

}  // namespace halay
