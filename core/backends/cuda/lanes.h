#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/backends/cuda/launch.h"

// These are the Highway operations that the files named *-inl.h use, for one GPU thread. A thread
// must move four floats at once for a kernel to reach the memory's bandwidth.
namespace halay::cuda::hn {

template <class T, std::size_t kLanes>
using Vec = std::array<T, kLanes>;

template <class T, std::size_t kLanes>
struct Lanes {
  template <class U>
  using Rebind = Lanes<U, kLanes>;

  /// Loads and stores touch only this many lanes, which is fewer at the end of a row.
  int count = kLanes;
};

template <class D>
using RebindToUnsigned = typename D::template Rebind<std::uint32_t>;
template <class D>
using RebindToSigned = typename D::template Rebind<std::int32_t>;

/// Returns the vector of `lane(i)`.
template <std::size_t kLanes, class Lane>
HALAY_DEVICE auto generate(const Lane& lane) {
  Vec<decltype(lane(0)), kLanes> result;
  HALAY_UNROLL
  for (int i = 0; i < static_cast<int>(kLanes); ++i) result[i] = lane(i);
  return result;
}

HALAY_DEVICE inline bool is_quad(Lanes<float, 4> d, const float* first) {
  return d.count == 4 && reinterpret_cast<std::uintptr_t>(first) % sizeof(Quad) == 0;
}

HALAY_DEVICE inline Vec<float, 4> LoadU(Lanes<float, 4> d, const float* from) {
  if (!is_quad(d, from)) return generate<4>([&](int i) { return i < d.count ? from[i] : 0; });
  return load_quad(from).values;
}

HALAY_DEVICE inline void StoreU(const Vec<float, 4>& values, Lanes<float, 4> d, float* to) {
  if (is_quad(d, to)) return store_quad({values}, to);
  HALAY_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i < d.count) to[i] = values[i];
  }
}

template <class T, std::size_t kLanes, class U>
HALAY_DEVICE auto Set(Lanes<T, kLanes> /*d*/, U value) {
  return generate<kLanes>([&](int) { return static_cast<T>(value); });
}

template <class D>
HALAY_DEVICE auto Zero(D d) {
  return Set(d, 0);
}

template <class T, std::size_t kLanes>
HALAY_DEVICE auto Iota(Lanes<T, kLanes> /*d*/, int first) {
  return generate<kLanes>([&](int i) { return static_cast<T>(first + i); });
}

template <class T, std::size_t kLanes, class U>
HALAY_DEVICE auto ConvertTo(Lanes<T, kLanes> /*d*/, Vec<U, kLanes> x) {
  return generate<kLanes>([&](int i) { return static_cast<T>(x[i]); });
}

template <class T, std::size_t kLanes, class U>
HALAY_DEVICE auto BitCast(Lanes<T, kLanes> /*d*/, Vec<U, kLanes> x) {
  Vec<T, kLanes> result;
  memcpy(&result, &x, sizeof result);
  return result;
}

template <int kBits, class T, std::size_t kLanes>
HALAY_DEVICE auto ShiftLeft(Vec<T, kLanes> x) {
  return generate<kLanes>([&](int i) { return x[i] << kBits; });
}

template <int kBits, class T, std::size_t kLanes>
HALAY_DEVICE auto ShiftRight(Vec<T, kLanes> x) {
  return generate<kLanes>([&](int i) { return x[i] >> kBits; });
}

// Defines an operation on vectors by the result for lane i.
#define HALAY_BY_LANE(name, result, ...)                      \
  template <class T, std::size_t kLanes>                      \
  HALAY_DEVICE auto name(__VA_ARGS__) {                       \
    return generate<kLanes>([&](int i) { return (result); }); \
  }

// clang-format off
HALAY_BY_LANE(Add, x[i] + y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Sub, x[i] - y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Mul, x[i] * y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Div, x[i] / y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Xor, x[i] ^ y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Min, fminf(x[i], y[i]), Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Max, fmaxf(x[i], y[i]), Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Lt, x[i] < y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Ge, x[i] >= y[i], Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(Abs, fabsf(x[i]), Vec<T, kLanes> x)
HALAY_BY_LANE(Sqrt, sqrtf(x[i]), Vec<T, kLanes> x)
HALAY_BY_LANE(MulAdd, fmaf(x[i], y[i], z[i]), Vec<T, kLanes> x, Vec<T, kLanes> y, Vec<T, kLanes> z)
HALAY_BY_LANE(IfThenElse, m[i] ? x[i] : y[i], Vec<bool, kLanes> m, Vec<T, kLanes> x, Vec<T, kLanes> y)
HALAY_BY_LANE(IfThenElseZero, m[i] ? x[i] : 0, Vec<bool, kLanes> m, Vec<T, kLanes> x)
HALAY_BY_LANE(IfThenZeroElse, m[i] ? 0 : x[i], Vec<bool, kLanes> m, Vec<T, kLanes> x)
// clang-format on

#undef HALAY_BY_LANE

}  // namespace halay::cuda::hn
