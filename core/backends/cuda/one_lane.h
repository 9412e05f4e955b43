#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/backends/cuda/launch.h"

// These are scalar versions of the Highway operations that elementwise-inl.h uses. Each GPU thread
// acts as a vector with one lane.
namespace halay::cuda::hn {

template <class T>
struct Lane {};

template <class D>
using RebindToUnsigned = Lane<std::uint32_t>;
template <class D>
using RebindToSigned = Lane<std::int32_t>;

// clang-format off
template <class T, class U> HALAY_DEVICE T Set(Lane<T>, U value) { return static_cast<T>(value); }
template <class T> HALAY_DEVICE T Zero(Lane<T>) { return 0; }
template <class T, class U> HALAY_DEVICE T Iota(Lane<T> d, U first) { return Set(d, first); }
template <class T> HALAY_DEVICE T LoadU(Lane<T>, const T* from) { return *from; }
template <class T> HALAY_DEVICE void StoreU(T value, Lane<T>, T* to) { *to = value; }

template <class T> HALAY_DEVICE T Add(T left, T right) { return left + right; }
template <class T> HALAY_DEVICE T Sub(T left, T right) { return left - right; }
template <class T> HALAY_DEVICE T Mul(T left, T right) { return left * right; }
template <class T> HALAY_DEVICE T Div(T left, T right) { return left / right; }
template <class T> HALAY_DEVICE T Xor(T left, T right) { return left ^ right; }
template <int kBits, class T> HALAY_DEVICE T ShiftRight(T value) { return value >> kBits; }
template <int kBits, class T> HALAY_DEVICE T ShiftLeft(T value) { return value << kBits; }
HALAY_DEVICE inline float Abs(float value) { return fabsf(value); }
HALAY_DEVICE inline float Min(float left, float right) { return fminf(left, right); }
HALAY_DEVICE inline float Max(float left, float right) { return fmaxf(left, right); }
HALAY_DEVICE inline float MulAdd(float left, float right, float term) { return fmaf(left, right, term); }
HALAY_DEVICE inline float Sqrt(float value) { return sqrtf(value); }

template <class T> HALAY_DEVICE bool Lt(T left, T right) { return left < right; }
template <class T> HALAY_DEVICE bool Ge(T left, T right) { return left >= right; }
template <class T> HALAY_DEVICE T IfThenElse(bool condition, T yes, T no) { return condition ? yes : no; }
template <class T> HALAY_DEVICE T IfThenElseZero(bool condition, T yes) { return condition ? yes : 0; }
template <class T> HALAY_DEVICE T IfThenZeroElse(bool condition, T no) { return condition ? 0 : no; }

HALAY_DEVICE inline float ConvertTo(Lane<float> d, std::int32_t value) { return Set(d, value); }
template <class T, class U> HALAY_DEVICE T BitCast(Lane<T>, U bits) { T value; memcpy(&value, &bits, sizeof value); return value; }
// clang-format on

}  // namespace halay::cuda::hn
