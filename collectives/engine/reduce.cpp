#include "collectives/engine/reduce.h"

#include <cstring>

#include "core/base/widened.h"

// Highway compiles this file once for each instruction set, and picks one at run time. The loops
// have fixed lengths, so the compiler vectorises them for every type.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/engine/reduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::collectives::HWY_NAMESPACE {

using Sources = std::span<const std::byte* const>;
using Targets = std::span<std::byte* const>;

/// Returns the minimum. The bitwise OR of both operand orders propagates a NaN, and prefers -0 to
/// +0 in either order.
template <class T>
HWY_INLINE T least(T a, T b) {
  using Bits = hwy::MakeUnsigned<T>;
  return std::bit_cast<T>(std::bit_cast<Bits>(a < b ? a : b) | std::bit_cast<Bits>(b < a ? b : a));
}

template <ReduceOp kOp, class T>
HWY_INLINE T combine(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if constexpr (kOp == ReduceOp::kMin) return least(a, b);
    if constexpr (kOp == ReduceOp::kMax) return -least(-a, -b);
    return kOp == ReduceOp::kSum ? a + b : a * b;
  } else {
    if constexpr (kOp == ReduceOp::kMin) return a < b ? a : b;
    if constexpr (kOp == ReduceOp::kMax) return a < b ? b : a;
    const auto left = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(kOp == ReduceOp::kSum ? left + b : left * b);
  }
}

template <ReduceOp kOp, class T, int kLength>
HWY_INLINE void reduce_run(Sources sources, Targets targets, std::int64_t first, int divisor) {
  using Wide = Widened<T>;
  const auto values = [&](std::size_t source) {
    return reinterpret_cast<const T*>(sources[source]) + first;
  };
  std::array<Wide, kLength> run;
  for (int i = 0; i < kLength; ++i) run[i] = static_cast<Wide>(values(0)[i]);
  for (std::size_t source = 1; source < sources.size(); ++source) {
    const T* more = values(source);
#pragma omp simd
    for (int i = 0; i < kLength; ++i) run[i] = combine<kOp>(run[i], static_cast<Wide>(more[i]));
  }
  if (kOp == ReduceOp::kSum && divisor != 1) {
    for (Wide& value : run)
      value = static_cast<Wide>(value / static_cast<decltype(value + 1)>(divisor));
  }
  for (std::byte* target : targets) {
    T* result = reinterpret_cast<T*>(target) + first;
#pragma omp simd
    for (int i = 0; i < kLength; ++i) result[i] = static_cast<T>(run[i]);
  }
}

template <ReduceOp kOp, class T>
void reduce_all(Sources sources, Targets targets, std::int64_t elements, int divisor) {
  constexpr int kRun = 256 / sizeof(Widened<T>);
  std::int64_t first = 0;
  for (; first + kRun <= elements; first += kRun)
    reduce_run<kOp, T, kRun>(sources, targets, first, divisor);
  for (; first < elements; ++first) reduce_run<kOp, T, 1>(sources, targets, first, divisor);
}

void reduce(const Reduction& how, Sources sources, Targets targets, std::int64_t elements) {
  visit_type(how.type, [&]<class T>(T /*zero*/) {
    auto* kernel = reduce_all<ReduceOp::kSum, T>;
    if (how.op == ReduceOp::kMin) kernel = reduce_all<ReduceOp::kMin, T>;
    if (how.op == ReduceOp::kMax) kernel = reduce_all<ReduceOp::kMax, T>;
    if (how.op == ReduceOp::kProduct) kernel = reduce_all<ReduceOp::kProduct, T>;
    kernel(sources, targets, elements, how.divisor);
  });
}

}  // namespace halay::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::collectives {

HWY_EXPORT(reduce);

void Reduction::apply(std::span<const std::byte* const> sources,
                      std::span<std::byte* const> targets, std::int64_t elements) const {
  HWY_DYNAMIC_DISPATCH(reduce)(*this, sources, targets, elements);
}

}  // namespace halay::collectives
#endif
