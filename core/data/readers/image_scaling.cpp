#include <algorithm>
#include <cmath>
#include <limits>

#include "core/data/readers/image_codec.h"

namespace halay::readers {
namespace {

/// The weights of the source pixels that contribute to one output pixel, along one axis.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

/// Computes the taps of a triangle filter. The triangle is two pixels of the coarser image wide, so
/// that shrinking does not cause aliasing.
std::vector<Taps> plan_axis(std::int64_t source, std::int64_t target, double scale) {
  const double margin = (static_cast<double>(source) - static_cast<double>(target) * scale) / 2;
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> plan;
  for (std::int64_t index = 0; index < target; ++index) {
    const double centre = margin + (static_cast<double>(index) + 0.5) * scale;
    Taps& taps = plan.emplace_back(Taps{std::max<std::int64_t>(std::llround(centre - reach), 0)});
    float total = 0;
    for (std::int64_t at = taps.first;
         at < std::min<std::int64_t>(std::llround(centre + reach), source); ++at) {
      total += taps.weights.emplace_back(
          std::max(0.0, 1 - std::abs(static_cast<double>(at) + 0.5 - centre) / reach));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return plan;
}

template <class Pixel>
BasicImage<Pixel> scaled(const BasicImage<Pixel>& image, std::int64_t height, std::int64_t width) {
  const Shape& from = image.shape;
  const std::int64_t channels = from[2];
  const double scale = std::min(static_cast<double>(from[0]) / static_cast<double>(height),
                                static_cast<double>(from[1]) / static_cast<double>(width));
  const std::vector<Taps> across = plan_axis(from[1], width, scale);
  BasicImage<Pixel> result;
  result.allocate(height, width, channels);
  Pixel* pixel = result.pixels.data();
  std::vector<float> row(from[1] * channels);
  for (const Taps& down : plan_axis(from[0], height, scale)) {
    std::fill(row.begin(), row.end(), 0.0F);
    const Pixel* source = &image.pixels[down.first * row.size()];
    for (const float weight : down.weights) {
      for (float& value : row) value += weight * static_cast<float>(*source++);
    }
    for (const Taps& taps : across) {
      for (std::int64_t c = 0; c < channels; ++c) {
        float sum = 0.5F;
        for (std::size_t tap = 0; tap < taps.weights.size(); ++tap)
          sum += taps.weights[tap] * row[(taps.first + tap) * channels + c];
        *pixel++ = static_cast<Pixel>(std::min<float>(sum, std::numeric_limits<Pixel>::max()));
      }
    }
  }
  return result;
}

}  // namespace

template <class Pixel>
void fit_image(const BasicImage<Pixel>& image, const Shape& shape, std::span<Pixel> result) {
  if (image.shape[0] != shape[0] || image.shape[1] != shape[1])
    return fit_image(scaled(image, shape[0], shape[1]), shape, result);
  const std::vector<Pixel>& from = image.pixels;
  if (image.shape[2] == shape[2]) {
    std::copy(from.begin(), from.end(), result.begin());
  } else if (shape[2] == 3) {
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = from[i / 3];
  } else {
    // The weights are those of ITU-R BT.601 luma.
    for (std::size_t i = 0; i < result.size(); ++i) {
      result[i] = static_cast<Pixel>(
          (299 * from[3 * i] + 587 * from[3 * i + 1] + 114 * from[3 * i + 2] + 500) / 1000);
    }
  }
}
template void fit_image(const Image&, const Shape&, std::span<std::uint8_t>);
template void fit_image(const DeepImage&, const Shape&, std::span<std::uint16_t>);

}  // namespace halay::readers
