#pragma once

#include <bit>

#include "core/backends/cuda/launch.h"

namespace halay::cuda {

/// Divides indices by a number that the host knows. A GPU takes about twenty instructions for a
/// division, and two for this product and shift, which are exact for all dividends below 2^31.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  explicit Divisor(std::int64_t value)
      : value_(as_int(value)),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<unsigned>(value_ - 1)))),
        factor_(static_cast<std::uint32_t>(divide_up(std::int64_t{1} << shift_, value))) {}

  HALAY_DEVICE int value() const { return value_; }

  /// The dividend must not be negative.
  HALAY_DEVICE Result divide(int dividend) const {
    const std::uint64_t product = std::uint64_t{static_cast<std::uint32_t>(dividend)} * factor_;
    const auto quotient = static_cast<int>(product >> shift_);
    return {quotient, dividend - quotient * value_};
  }

 private:
  int value_;
  int shift_;
  std::uint32_t factor_;
};

/// Gives one thread to each of `parts` parts of each pixel, in a batch of images.
struct PixelParts {
  struct Place {
    int image, y, x, part;
  };

  Divisor height, width, parts;

  PixelParts(std::int64_t rows, std::int64_t columns, std::int64_t parts_of_pixel)
      : height(rows), width(columns), parts(parts_of_pixel) {}

  HALAY_DEVICE Place place_of(std::int64_t thread) const {
    const auto [pixel, part] = parts.divide(static_cast<int>(thread));
    const auto [line, x] = width.divide(pixel);
    const auto [image, y] = height.divide(line);
    return {image, y, x, part};
  }
};

}  // namespace halay::cuda
