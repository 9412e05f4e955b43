#include "core/data/resized_crop.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halay {
namespace {

Range starting_at(std::int64_t first, std::int64_t size) { return {first, first + size}; }

/// Python rounds halves to the even number.
std::int64_t rounded(double value) { return static_cast<std::int64_t>(std::nearbyint(value)); }

Box draw_box(std::int64_t height, std::int64_t width, const Random& random) {
  constexpr std::uint64_t kAttempts = 10;
  constexpr double kWidest = 4.0 / 3;
  const auto area = static_cast<double>(height * width);
  for (std::uint64_t attempt = 0; attempt < kAttempts; ++attempt) {
    const Random draw = random.fork(attempt);
    const double part = area * (0.08 + 0.92 * draw.uniform(0));
    const double ratio = std::pow(kWidest, 2.0 * draw.uniform(1) - 1);
    const std::int64_t rows = rounded(std::sqrt(part / ratio));
    const std::int64_t columns = rounded(std::sqrt(part * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    return {starting_at(draw.below(2, height - rows + 1), rows),
            starting_at(draw.below(3, width - columns + 1), columns)};
  }
  const std::int64_t rows = std::min(height, rounded(static_cast<double>(width) * kWidest));
  const std::int64_t columns = std::min(width, rounded(static_cast<double>(height) * kWidest));
  return {starting_at((height - rows) / 2, rows), starting_at((width - columns) / 2, columns)};
}

/// Pillow's arithmetic for bytes is in fixed point, with this many bits after the point.
constexpr int kFractionBits = 22;

template <class Pixel>
using Weight = std::conditional_t<sizeof(Pixel) == 1, std::int32_t, float>;

/// The weights of the source pixels that make one pixel of the result, along one axis.
template <class Pixel>
struct Filter {
  std::int64_t first;
  std::vector<Weight<Pixel>> weights;
};

/// Returns the triangle filters of the `kept` pixels, after `source` is scaled to `size`.
template <class Pixel>
std::vector<Filter<Pixel>> filters_for(Range source, std::int64_t size, Range kept) {
  const double scale = static_cast<double>(source.size()) / static_cast<double>(size);
  const double reach = std::max(scale, 1.0);
  std::vector<Filter<Pixel>> filters;
  std::vector<double> heights;
  for (std::int64_t index = kept.begin; index < kept.end; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * scale;
    const Range under = Range{std::llround(centre - reach), std::llround(centre + reach)}.overlap(
        {0, source.size()});
    heights.clear();
    for (std::int64_t at = under.begin; at < under.end; ++at)
      heights.push_back(
          std::max(0.0, 1 - std::abs((static_cast<double>(at) - centre + 0.5) * (1 / reach))));
    const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
    Filter<Pixel>& filter = filters.emplace_back(Filter<Pixel>{source.begin + under.begin});
    for (const double height : heights) {
      const double share = height / total;
      filter.weights.push_back(static_cast<Weight<Pixel>>(
          sizeof(Pixel) == 1 ? std::round(share * (1 << kFractionBits)) : share));
    }
  }
  return filters;
}

template <class Pixel>
Pixel to_pixel(Weight<Pixel> sum) {
  if constexpr (sizeof(Pixel) == 1) {
    return static_cast<Pixel>(
        std::min((sum + (1 << (kFractionBits - 1))) >> kFractionBits, UINT8_MAX));
  } else if constexpr (sizeof(Pixel) == 2) {
    return static_cast<Pixel>(std::min<float>(sum + 0.5F, UINT16_MAX));
  } else {
    return sum;
  }
}

}  // namespace

ResizedCrop ResizedCrop::random(const Shape& image, const Shape& sample, const Random& random) {
  return {
      draw_box(image[0], image[1], random), sample[0], sample[1], {{0, sample[0]}, {0, sample[1]}}};
}

ResizedCrop ResizedCrop::central(const Shape& image, const Shape& sample, double fraction) {
  const std::size_t tight = image[0] * sample[1] <= image[1] * sample[0] ? 0 : 1;
  Shape size(2);
  size[tight] = std::llround(static_cast<double>(sample[tight]) / fraction);
  size[1 - tight] = size[tight] * image[1 - tight] / image[tight];
  const auto centre = [&](std::size_t axis) {
    return starting_at(rounded(static_cast<double>(size[axis] - sample[axis]) / 2), sample[axis]);
  };
  return {{{0, image[0]}, {0, image[1]}}, size[0], size[1], {centre(0), centre(1)}};
}

/// Like Pillow, this scales the rows first, and rounds the result before it scales the columns.
template <class Pixel>
std::vector<Pixel> ResizedCrop::apply(std::span<const Pixel> pixels, const Shape& image) const {
  const std::int64_t channels = image[2];
  const auto down = filters_for<Pixel>(source.rows, height, kept.rows);
  const auto across = filters_for<Pixel>(source.columns, width, kept.columns);
  const Range lines{down.front().first, down.back().first + std::ssize(down.back().weights)};
  const std::int64_t line = kept.columns.size() * channels;

  std::vector<Pixel> narrow(lines.size() * line);
  Pixel* next = narrow.data();
  for (std::int64_t y = lines.begin; y < lines.end; ++y) {
    for (const Filter<Pixel>& filter : across) {
      const Pixel* first = &pixels[(y * image[1] + filter.first) * channels];
      for (std::int64_t c = 0; c < channels; ++c) {
        Weight<Pixel> sum = 0;
        for (std::size_t tap = 0; tap < filter.weights.size(); ++tap)
          sum += filter.weights[tap] * first[tap * channels + c];
        *next++ = to_pixel<Pixel>(sum);
      }
    }
  }

  std::vector<Pixel> result(kept.rows.size() * line);
  std::vector<Weight<Pixel>> sums(line);
  next = result.data();
  for (const Filter<Pixel>& filter : down) {
    std::fill(sums.begin(), sums.end(), 0);
    const Pixel* value = &narrow[(filter.first - lines.begin) * line];
    for (const Weight<Pixel> weight : filter.weights) {
      for (std::int64_t i = 0; i < line; ++i) sums[i] += weight * value[i];
      value += line;
    }
    next = std::transform(sums.begin(), sums.end(), next, to_pixel<Pixel>);
  }
  return result;
}

template std::vector<std::uint8_t> ResizedCrop::apply(std::span<const std::uint8_t>,
                                                      const Shape&) const;
template std::vector<std::uint16_t> ResizedCrop::apply(std::span<const std::uint16_t>,
                                                       const Shape&) const;
template std::vector<float> ResizedCrop::apply(std::span<const float>, const Shape&) const;

}  // namespace halay
