#pragma once

#include <bit>
#include <cstdint>

// Conversions to these 16-bit floats round to nearest, with ties to even. They have no branches, so
// that loops over them vectorise.
namespace halay {

class Float16 {
 public:
  Float16() = default;

  constexpr explicit Float16(float value) {
    const std::uint32_t all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = all & 0x7FFFFFFFU;
    const std::uint32_t normal = (magnitude - kBiasGap + 0xFFFU + (magnitude >> 13U & 1U)) >> 13U;
    // For a subnormal result, adding 0.5 rounds the value to a multiple of 2^-24 and leaves that
    // multiple in the lowest bits.
    const std::uint32_t tiny =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
    const std::uint32_t large = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
    const std::uint32_t finite = pick(magnitude < 0x38800000U, tiny, normal);
    bits_ = static_cast<std::uint16_t>(pick(magnitude >= 0x47800000U, large, finite) |
                                       (all >> 16U & 0x8000U));
  }

  constexpr explicit operator float() const {
    const std::uint32_t magnitude = bits_ & 0x7FFFU;
    const std::uint32_t normal =
        (magnitude << 13U) + (magnitude >= 0x7C00U ? 2 * kBiasGap : kBiasGap);
    const float tiny = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
    return std::bit_cast<float>(
        pick(magnitude < 0x400U, std::bit_cast<std::uint32_t>(tiny), normal) | (bits_ & 0x8000U)
                                                                                   << 16U);
  }

 private:
  static constexpr std::uint32_t kBiasGap = (127U - 15U) << 23U;

  static constexpr std::uint32_t pick(bool first, std::uint32_t left, std::uint32_t right) {
    return right ^ ((left ^ right) & (0U - static_cast<std::uint32_t>(first)));
  }

  std::uint16_t bits_;
};

class Bfloat16 {
 public:
  Bfloat16() = default;

  constexpr explicit Bfloat16(float value) {
    const std::uint32_t all = std::bit_cast<std::uint32_t>(value);
    const bool not_a_number = (all & 0x7FFFFFFFU) > 0x7F800000U;
    bits_ = static_cast<std::uint16_t>(
        (not_a_number ? 0x7FC00000U : all + 0x7FFFU + (all >> 16U & 1U)) >> 16U);
  }

  constexpr explicit operator float() const {
    return std::bit_cast<float>(std::uint32_t{bits_} << 16U);
  }

 private:
  std::uint16_t bits_;
};

}  // namespace halay
