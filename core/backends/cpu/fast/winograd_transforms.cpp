#include "core/backends/cpu/fast/winograd_transforms.h"

#include <array>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/fast/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"
// The file below uses the helpers of lanes-inl.h, so it must come after it.
#include "core/backends/cpu/fast/winograd_lines-inl.h"

// A tile reads and writes more memory streams than the hardware prefetcher can follow. So each
// access also prefetches what the next tile needs, which lies `ahead` elements further on.

HWY_INLINE Vector load(const float* from, std::int64_t ahead) {
  __builtin_prefetch(from + ahead);
  return hn::LoadU(Full(), from);
}

HWY_INLINE Vector rounded_if(bool bf16, Vector value) {
  if (!bf16) return value;
  const hn::RebindToUnsigned<Full> words;
  const auto bits = hn::BitCast(words, value);
  const auto half =
      hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)), hn::Set(words, 0x7FFF));
  const auto rounded = hn::And(hn::Add(bits, half), hn::Set(words, 0xFFFF0000U));
  return hn::IfThenElse(hn::IsNaN(value), value, hn::BitCast(Full(), rounded));
}

HWY_INLINE void store(Vector value, float* to, std::int64_t ahead) {
  __builtin_prefetch(to + ahead, 1);
  hn::StoreU(value, Full(), to);
}

/// Calls `body` with two compile-time constants: the number of points and the number of a tile's
/// pixels, both along one axis.
template <class Body>
HWY_INLINE void with_points(const Tiling& tiling, const Body& body) {
  if (tiling.side == 2)
    return body(std::integral_constant<int, 6>(), std::integral_constant<int, 2>());
  if (tiling.filter == 3)
    return body(std::integral_constant<int, 6>(), std::integral_constant<int, 4>());
  body(std::integral_constant<int, 8>(), std::integral_constant<int, 4>());
}

/// Returns the offset in `images` of each pixel of a kSize x kSize square that starts `margin`
/// pixels above and left of `tile`. A pixel outside the image gets -1.
template <int kSize>
HWY_INLINE auto offsets_of(const Tiling& tiling, std::int64_t tile, const Shape& images,
                           std::int64_t margin) {
  const std::int64_t height = images[1];
  const std::int64_t width = images[2];
  const bool is_few = tiling.has_few_tiles();
  const std::int64_t position = is_few ? tile / images[0] : tile % tiling.per_image();
  const std::int64_t top = position / tiling.across() * tiling.side - margin;
  const std::int64_t left = position % tiling.across() * tiling.side - margin;
  const std::int64_t first_row = (is_few ? tile % images[0] : tile / tiling.per_image()) * height;
  std::array<std::int64_t, std::size_t{kSize} * kSize> offsets;
  for (std::int64_t y = top, place = 0; y < top + kSize; ++y) {
    for (std::int64_t x = left; x < left + kSize; ++x) {
      offsets[place++] = y >= 0 && y < height && x >= 0 && x < width
                             ? ((first_row + y) * width + x) * images[3]
                             : -1;
    }
  }
  return offsets;
}

template <std::size_t kCount>
HWY_INLINE auto pixels_at(const std::array<std::int64_t, kCount>& offsets, const float* images,
                          const float* zero_pixel) {
  std::array<const float*, kCount> pixels;
  for (std::size_t place = 0; place < kCount; ++place)
    pixels[place] = offsets[place] < 0 ? zero_pixel : images + offsets[place];
  return pixels;
}

HWY_FLATTEN void inputs_to_points(const Tiling& tiling, const float* input, const float* zero_pixel,
                                  Range tiles, Planes to) {
  with_points(tiling, [&](auto points, auto side) HWY_ATTR {
    constexpr int kPoints = decltype(points)::value;
    constexpr int kSide = decltype(side)::value;
    for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto pixels = pixels_at(offsets_of<kPoints>(tiling, tile, tiling.input, tiling.padding),
                                    input, zero_pixel);
      cover_with_vectors(tiling.input[3], [&](std::int64_t channel) HWY_ATTR {
        float* const first = to.at(0, tile - tiles.begin) + channel;
        both_axes<kPoints, kPoints, interpolate_transposed<kPoints>>(
            [&, ahead = kSide * tiling.input[3], bf16 = tiling.bf16](int place)
                HWY_ATTR { return rounded_if(bf16, load(pixels[place] + channel, ahead)); },
            [first, to](int point, Vector value)
                HWY_ATTR { store(value, first + point * to.plane_stride, to.row_stride); });
      });
    }
  });
}

HWY_FLATTEN void gradients_to_points(const Tiling& tiling, const float* gradient,
                                     const float* zero_pixel, Range tiles, Planes to) {
  with_points(tiling, [&](auto points, auto side) HWY_ATTR {
    constexpr int kPoints = decltype(points)::value;
    constexpr int kSide = decltype(side)::value;
    for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto pixels =
          pixels_at(offsets_of<kSide>(tiling, tile, tiling.output, 0), gradient, zero_pixel);
      cover_with_vectors(tiling.output[3], [&](std::int64_t channel) HWY_ATTR {
        float* const first = to.at(0, tile - tiles.begin) + channel;
        const auto put = [first, to](int point, Vector value) HWY_ATTR {
          store(value, first + point * to.plane_stride, to.row_stride);
        };
        Vector sum = hn::Zero(Full());
        both_axes<kSide, kPoints, evaluate<kPoints, kSide>>(
            [&, ahead = kSide * tiling.output[3], bf16 = tiling.bf16](int place) HWY_ATTR {
              const Vector value = rounded_if(bf16, load(pixels[place] + channel, ahead));
              sum = hn::Add(sum, value);
              return value;
            },
            put);
        put(kPoints * kPoints, sum);
      });
    }
  });
}

HWY_FLATTEN void points_to_outputs(const Tiling& tiling, Planes from, Range tiles, Range channels,
                                   const Epilogue epilogue, float* output) {
  with_points(tiling, [&](auto points, auto side) HWY_ATTR {
    constexpr int kPoints = decltype(points)::value;
    constexpr int kSide = decltype(side)::value;
    const Vector zero = hn::Zero(Full());
    for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const auto offsets = offsets_of<kSide>(tiling, tile, tiling.output, 0);
      cover_with_vectors(channels.size(), [&](std::int64_t column) HWY_ATTR {
        const float* const first = from.at(0, tile - tiles.begin) + column;
        const std::int64_t channel = channels.begin + column;
        const Vector bias =
            epilogue.bias == nullptr ? zero : hn::LoadU(Full(), epilogue.bias + channel);
        both_axes<kPoints, kSide, evaluate_transposed<kPoints, kSide>>(
            [first, from](int point)
                HWY_ATTR { return load(first + point * from.plane_stride, from.row_stride); },
            [&, ahead = kSide * tiling.output[3]](int place, Vector value) HWY_ATTR {
              if (offsets[place] < 0) return;
              const std::int64_t at = offsets[place] + channel;
              value = hn::Add(value, bias);
              if (epilogue.relu) value = hn::IfThenZeroElse(hn::Lt(value, zero), value);
              if (epilogue.gate != nullptr)
                value = hn::IfThenElseZero(hn::Lt(zero, load(epilogue.gate + at, ahead)), value);
              store(value, output + at, ahead);
            });
      });
    }
  });
}

HWY_FLATTEN void taps_to_points(const Tiling& tiling, Planes taps, std::int64_t count, Planes to) {
  with_points(tiling, [&](auto points, auto side) HWY_ATTR {
    constexpr int kPoints = decltype(points)::value;
    constexpr int kSide = decltype(side)::value;
    constexpr int kTaps = kPoints - kSide + 1;
    for (std::int64_t i = 0; i < count; i += kLanes) {
      both_axes<kTaps, kPoints, evaluate_scaled<kPoints, kTaps>>(
          [=, bf16 = tiling.bf16](int tap)
              HWY_ATTR { return rounded_if(bf16, hn::LoadU(Full(), taps.at(tap) + i)); },
          [=](int point, Vector value) HWY_ATTR { store(value, to.at(point) + i, 32); });
    }
  });
}

HWY_FLATTEN void points_to_taps(const Tiling& tiling, Planes from, std::int64_t outputs,
                                float* filters, ops::Write write) {
  with_points(tiling, [&](auto points, auto side) HWY_ATTR {
    constexpr int kPoints = decltype(points)::value;
    constexpr int kSide = decltype(side)::value;
    constexpr int kTaps = kPoints - kSide + 1;
    const std::int64_t channels = tiling.input[3];
    for (std::int64_t row = 0; row < outputs; ++row) {
      cover_with_vectors(channels, [&](std::int64_t channel) HWY_ATTR {
        // The last vector may overlap the one before it. Those lanes must not be added twice.
        const auto repeated = hn::FirstN(Full(), round_up(channel, kLanes) - channel);
        float* const first = filters + row * kTaps * kTaps * channels + channel;
        both_axes<kPoints, kTaps, evaluate_transposed_scaled<kPoints, kTaps>>(
            [=](int point) HWY_ATTR { return load(from.at(point, row) + channel, 32); },
            [=](int tap, Vector value) HWY_ATTR {
              if (write == ops::Write::kAdd)
                value = hn::Add(hn::IfThenZeroElse(repeated, value),
                                hn::LoadU(Full(), first + tap * channels));
              hn::StoreU(value, Full(), first + tap * channels);
            });
      });
    }
  });
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(inputs_to_points);
HWY_EXPORT(gradients_to_points);
HWY_EXPORT(points_to_outputs);
HWY_EXPORT(taps_to_points);
HWY_EXPORT(points_to_taps);

void transform_inputs(const Tiling& tiling, const float* input, const float* zero_pixel,
                      Range tiles, Planes to) {
  HWY_DYNAMIC_DISPATCH(inputs_to_points)(tiling, input, zero_pixel, tiles, to);
}

void transform_gradients(const Tiling& tiling, const float* gradient, const float* zero_pixel,
                         Range tiles, Planes to) {
  HWY_DYNAMIC_DISPATCH(gradients_to_points)(tiling, gradient, zero_pixel, tiles, to);
}

void restore_outputs(const Tiling& tiling, Planes from, Range tiles, Range channels,
                     const Epilogue& epilogue, float* output) {
  HWY_DYNAMIC_DISPATCH(points_to_outputs)(tiling, from, tiles, channels, epilogue, output);
}

void transform_filters(const Tiling& tiling, Planes taps, std::int64_t count, Planes to) {
  HWY_DYNAMIC_DISPATCH(taps_to_points)(tiling, taps, count, to);
}

void restore_filters(const Tiling& tiling, Planes from, std::int64_t outputs, float* filters,
                     ops::Write write) {
  HWY_DYNAMIC_DISPATCH(points_to_taps)(tiling, from, outputs, filters, write);
}

}  // namespace halay::cpu
#endif
