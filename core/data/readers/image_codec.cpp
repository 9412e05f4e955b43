#include "core/data/readers/image_codec.h"

#include <algorithm>
#include <cmath>

#include "core/base/files.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// The source pixels that make one pixel of the result, along one axis.
struct Taps {
  std::int64_t first;
  std::vector<float> weights;
};

/// A triangle as wide as two pixels of the coarser image, so that shrinking does not alias.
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

Image scaled(const Image& image, std::int64_t height, std::int64_t width) {
  const Shape& from = image.shape;
  const std::int64_t channels = from[2];
  const double scale = std::min(static_cast<double>(from[0]) / static_cast<double>(height),
                                static_cast<double>(from[1]) / static_cast<double>(width));
  const std::vector<Taps> across = plan_axis(from[1], width, scale);
  Image result;
  result.allocate(height, width, channels);
  std::uint8_t* pixel = result.pixels.data();
  std::vector<float> row(from[1] * channels);
  for (const Taps& down : plan_axis(from[0], height, scale)) {
    std::fill(row.begin(), row.end(), 0.0F);
    const std::uint8_t* source = &image.pixels[down.first * row.size()];
    for (const float weight : down.weights) {
      for (float& value : row) value += weight * static_cast<float>(*source++);
    }
    for (const Taps& taps : across) {
      for (std::int64_t c = 0; c < channels; ++c) {
        float sum = 0.5F;
        for (std::size_t tap = 0; tap < taps.weights.size(); ++tap)
          sum += taps.weights[tap] * row[(taps.first + tap) * channels + c];
        *pixel++ = static_cast<std::uint8_t>(std::min(sum, 255.0F));
      }
    }
  }
  return result;
}

}  // namespace

void Image::allocate(std::int64_t height, std::int64_t width, std::int64_t channels) {
  if (height * width > 1 << 28)
    throw InputError(fmt::format("is {}x{}, beyond the limit of 2^28 pixels", width, height));
  shape = {height, width, channels};
  pixels.resize(element_count(shape));
}

bool is_image(std::string_view start) {
  return start.starts_with("\xFF\xD8\xFF") || start.starts_with("\x89PNG");
}

Image decode_image(std::string_view bytes, std::int64_t least_side) {
  if (is_image(bytes)) return bytes[1] == 'P' ? decode_png(bytes) : decode_jpeg(bytes, least_side);
  const std::string kind = recognize_stray_file(bytes);
  throw InputError("is not a JPEG or PNG image" +
                   (kind.empty() ? "; convert or remove it" : ": it is " + kind));
}

int exif_orientation(std::string_view segment) {
  if (!segment.starts_with(std::string_view("Exif\0\0", 6))) return 1;
  const std::string_view tiff = segment.substr(6);
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      value =
          value << 8U | static_cast<std::uint8_t>(tiff[at + (tiff[0] == 'M' ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t entry = 0; entry < number(directory, 2); ++entry) {
    const std::size_t at = directory + 2 + 12 * entry;
    if (number(at, 2) == 0x0112) return static_cast<int>(number(at + 8, 2));
  }
  return 1;
}

Image turned_upright(Image image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  const bool transpose = orientation >= 5;
  const bool flip_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flip_columns =
      orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const Shape& from = image.shape;
  Image result;
  result.allocate(from[transpose ? 1 : 0], from[transpose ? 0 : 1], from[2]);
  for (std::int64_t y = 0; y < from[0]; ++y) {
    for (std::int64_t x = 0; x < from[1]; ++x) {
      const std::int64_t source =
          (flip_rows ? from[0] - 1 - y : y) * from[1] + (flip_columns ? from[1] - 1 - x : x);
      std::copy_n(&image.pixels[source * from[2]], from[2],
                  &result.pixels[(transpose ? x * from[0] + y : y * from[1] + x) * from[2]]);
    }
  }
  return result;
}

void fit_image(const Image& image, const Shape& shape, std::span<std::uint8_t> result) {
  if (image.shape[0] != shape[0] || image.shape[1] != shape[1])
    return fit_image(scaled(image, shape[0], shape[1]), shape, result);
  const std::vector<std::uint8_t>& from = image.pixels;
  if (image.shape[2] == shape[2]) {
    std::copy(from.begin(), from.end(), result.begin());
  } else if (shape[2] == 3) {
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = from[i / 3];
  } else {
    for (std::size_t i = 0; i < result.size(); ++i) {  // The luma of ITU-R BT.601.
      result[i] = static_cast<std::uint8_t>(
          (299 * from[3 * i] + 587 * from[3 * i + 1] + 114 * from[3 * i + 2] + 500) / 1000);
    }
  }
}

}  // namespace halay::readers
