#include "collectives/engine/codec.h"

#include <algorithm>
#include <cmath>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/engine/codec.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::collectives::HWY_NAMESPACE {

/// An fp16 block is stored as its int16 exponent, followed by up to this many values.
constexpr std::int64_t kBlock = 512;

/// Returns the power of two that scales the block's largest value, after rounding, to between 2^14
/// and 2^15.
int exponent_for(std::span<const float> block) {
  std::uint32_t largest = 0;
  for (const float value : block) {
    // Infinities and NaNs survive any scale, so they are ignored here. Otherwise they would cost
    // the other values their precision.
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
    largest = std::max(largest, magnitude < 0x7F800000U ? magnitude : 0);
  }
  return std::min(127 + 14 - static_cast<int>((largest + 0x1000U) >> 23U), 100);
}

template <class Half>
void pack(std::span<float> values, Half* halves, int exponent) {
  const float up = std::ldexp(1.0F, exponent);
  const float down = std::ldexp(1.0F, -exponent);
  for (std::size_t i = 0; i < values.size(); ++i) {
    halves[i] = Half(values[i] * up);
    values[i] = static_cast<float>(halves[i]) * down;
  }
}

template <class Half>
void unpack(const Half* halves, std::span<float> values, int exponent) {
  const float down = std::ldexp(1.0F, -exponent);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(halves[i]) * down;
}

void encode_all(Compression format, std::span<float> values, std::byte* encoded) {
  if (format == Compression::kBfloat16)
    return pack(values, reinterpret_cast<Bfloat16*>(encoded), 0);
  for (std::int64_t first = 0; first < std::ssize(values);
       first += kBlock, encoded += 2 * (kBlock + 1)) {
    const std::span block = values.subspan(first, std::min(kBlock, std::ssize(values) - first));
    const int exponent = exponent_for(block);
    *reinterpret_cast<std::int16_t*>(encoded) = static_cast<std::int16_t>(exponent);
    pack(block, reinterpret_cast<Float16*>(encoded) + 1, exponent);
  }
}

void decode_all(Compression format, const std::byte* encoded, std::span<float> values) {
  if (format == Compression::kBfloat16)
    return unpack(reinterpret_cast<const Bfloat16*>(encoded), values, 0);
  for (std::int64_t first = 0; first < std::ssize(values);
       first += kBlock, encoded += 2 * (kBlock + 1)) {
    unpack(reinterpret_cast<const Float16*>(encoded) + 1,
           values.subspan(first, std::min(kBlock, std::ssize(values) - first)),
           *reinterpret_cast<const std::int16_t*>(encoded));
  }
}

}  // namespace halay::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::collectives {

HWY_EXPORT(encode_all);
HWY_EXPORT(decode_all);

std::int64_t encoded_bytes(Compression format, std::int64_t elements) {
  return 2 * (elements +
              (format == Compression::kFloat16 ? divide_up(elements, HWY_NAMESPACE::kBlock) : 0));
}

void encode(Compression format, std::span<float> values, std::byte* encoded) {
  HWY_DYNAMIC_DISPATCH(encode_all)(format, values, encoded);
}

void decode(Compression format, const std::byte* encoded, std::span<float> values) {
  HWY_DYNAMIC_DISPATCH(decode_all)(format, encoded, values);
}

}  // namespace halay::collectives
#endif
