#pragma once

#include <bit>
#include <tuple>

#include "core/backends/cuda/lanes.h"

// These functions move one thread's vector between memory and registers. A kernel reaches the
// memory's bandwidth only if each access moves 16 bytes, and those must be aligned. The host checks
// that with `is_aligned`, and otherwise has the kernel work on single values.
namespace halay::cuda {

using kernels::Floats;
using kernels::floats;

using OneLane = hn::Lanes<float, 1>;
using TwoLanes = hn::Lanes<float, 2>;
using FourLanes = hn::Lanes<float, 4>;
/// A vector of bfloat16 needs this many lanes to fill 16 bytes.
using EightLanes = hn::Lanes<float, 8>;

template <class D>
bool is_aligned(D /*d*/, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(Quad) == 0;
}

template <class D>
bool is_aligned(D d, Floats values) {
  return is_aligned(d, values.data);
}

/// `elements` is a stride or an offset.
template <class D>
bool is_aligned(D /*d*/, std::int64_t elements) {
  return elements % D::kCount == 0;
}

template <class D, class... Parts>
bool is_aligned(D d, const std::tuple<Parts...>& layout) {
  return std::apply([d](auto... parts) { return (is_aligned(d, parts) && ...); }, layout);
}

/// Calls `body` with the lanes that a kernel may use.
template <class Body>
HALAY_DEVICE void with_lanes(bool aligned, const Body& body) {
  if (aligned) {
    body(EightLanes());
  } else {
    body(OneLane());
  }
}

/// Returns the distance between the runs of `channels()` values of a tensor.
inline std::int64_t last_axis_stride(const ops::Operand& tensor) {
  return tensor.stride > 0 ? tensor.stride : tensor.channels();
}

namespace hn {

// Unlike Highway's, these two need an aligned address for more than one lane.

template <std::size_t kLanes>
HALAY_DEVICE Vec<float, kLanes> LoadU(Lanes<float, kLanes> /*d*/, const float* from) {
  if constexpr (kLanes == 1) {
    return {*from};
  } else {
    const auto quads = generate<kLanes / 4>([&](int q) { return load_quad(from + 4 * q); });
    return generate<kLanes>([&](int i) { return quads[i / 4].values[i % 4]; });
  }
}

template <std::size_t kLanes>
HALAY_DEVICE void StoreU(const Vec<float, kLanes>& vector, Lanes<float, kLanes> /*d*/, float* to) {
  if constexpr (kLanes == 1) {
    *to = vector[0];
  } else {
    HALAY_UNROLL
    for (std::size_t i = 0; i < kLanes; i += 4)
      store_quad({{vector[i], vector[i + 1], vector[i + 2], vector[i + 3]}}, to + i);
  }
}

}  // namespace hn

/// Rounds eight values to bfloat16.
HALAY_DEVICE inline Quad pack(const hn::Vec<float, 8>& vector) {
  return {hn::generate<4>([&](int i) {
    return std::bit_cast<float>(pack_bfloat16(vector[2 * i], vector[2 * i + 1]));
  })};
}

/// Returns the bits of value `i` of eight in bfloat16, as the high half of a word.
HALAY_DEVICE inline std::uint32_t packed_bits(const Quad& packed, int i) {
  const auto pair = std::bit_cast<std::uint32_t>(packed.values[i / 2]);
  return i % 2 == 0 ? pair << 16U : pair & 0xFFFF0000U;
}

HALAY_PORTABLE inline Floats advance(Floats values, std::int64_t elements) {
  return {static_cast<char*>(values.data) + (elements << (values.is_bfloat16 ? 1 : 2)),
          values.is_bfloat16};
}

// The loads choose by type only after they have read memory. A conversion inside a branch would
// make a thread wait for each load before it starts the next.

HALAY_DEVICE inline hn::Vec<float, 1> load(OneLane /*d*/, Floats values, std::int64_t i) {
  std::uint16_t narrow = 0;
  float wide = 0;
  if (values.is_bfloat16) narrow = static_cast<const std::uint16_t*>(values.data)[i];
  if (!values.is_bfloat16) wide = static_cast<const float*>(values.data)[i];
  return {std::bit_cast<float>(std::uint32_t{narrow} << 16U | std::bit_cast<std::uint32_t>(wide))};
}

HALAY_DEVICE inline hn::Vec<float, 2> load(TwoLanes /*d*/, Floats values, std::int64_t i) {
  const auto* from = static_cast<const std::uint32_t*>(advance(values, i).data);
  const std::uint32_t first = from[0];
  std::uint32_t second = 0;
  if (!values.is_bfloat16) second = from[1];
  return {std::bit_cast<float>(values.is_bfloat16 ? first << 16U : first),
          std::bit_cast<float>(values.is_bfloat16 ? first & 0xFFFF0000U : second)};
}

/// With four lanes, the values must be float32.
HALAY_DEVICE inline hn::Vec<float, 4> load(FourLanes d, Floats values, std::int64_t i) {
  return hn::LoadU(d, static_cast<const float*>(values.data) + i);
}

HALAY_DEVICE inline hn::Vec<float, 8> load(EightLanes /*d*/, Floats values, std::int64_t i) {
  const auto* from = static_cast<const float*>(advance(values, i).data);
  const Quad first = load_quad(from);
  // For bfloat16 this reads the same bytes again, from the cache, which saves a branch.
  const Quad second = load_quad(from + (values.is_bfloat16 ? 0 : 4));
  return hn::generate<8>([&](int k) {
    const float narrow = std::bit_cast<float>(packed_bits(first, k));
    const float wide = k < 4 ? first.values[k % 4] : second.values[k % 4];
    return values.is_bfloat16 ? narrow : wide;
  });
}

HALAY_DEVICE inline void store(const hn::Vec<float, 1>& vector, OneLane /*d*/, Floats values,
                               std::int64_t i) {
  if (values.is_bfloat16) {
    static_cast<std::uint16_t*>(values.data)[i] =
        static_cast<std::uint16_t>(pack_bfloat16(vector[0], 0));
  } else {
    static_cast<float*>(values.data)[i] = vector[0];
  }
}

HALAY_DEVICE inline void store(const hn::Vec<float, 2>& vector, TwoLanes /*d*/, Floats values,
                               std::int64_t i) {
  void* to = advance(values, i).data;
  if (values.is_bfloat16) {
    *static_cast<std::uint32_t*>(to) = pack_bfloat16(vector[0], vector[1]);
  } else {
    *static_cast<hn::Vec<float, 2>*>(to) = vector;
  }
}

HALAY_DEVICE inline void store(const hn::Vec<float, 4>& vector, FourLanes d, Floats values,
                               std::int64_t i) {
  hn::StoreU(vector, d, static_cast<float*>(values.data) + i);
}

HALAY_DEVICE inline void store(const hn::Vec<float, 8>& vector, EightLanes d, Floats values,
                               std::int64_t i) {
  auto* to = static_cast<float*>(advance(values, i).data);
  if (values.is_bfloat16) {
    store_quad(pack(vector), to);
  } else {
    hn::StoreU(vector, d, to);
  }
}

}  // namespace halay::cuda
