// Prints how many float32 multiply-adds a second one core makes when all operands are in registers.
// scripts/benchmark runs it on the cores of all ranks at once, since that can lower their clocks.
//   cmake --build build --target multiply_add_peak && mpirun -np 2 build/bin/multiply_add_peak
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <utility>

// Highway compiles this file once for each instruction set, and picks one as halay's kernels do.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "scripts/multiply_add_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace peak::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// So many independent sums hide the latency of two units, and fit the registers of AVX2.
constexpr int kSums = 12;
constexpr std::int64_t kRounds = 1 << 23;

template <class D, class... Sums>
HWY_INLINE float accumulate(D d, float factor, Sums... sums) {
  const auto factors = hn::Set(d, factor);
  for (std::int64_t round = 0; round < kRounds; ++round)
    ((sums = hn::MulAdd(factors, factors, sums)), ...);
  return (hn::GetLane(hn::SumOfLanes(d, sums)) + ...);
}

/// The sums start at different values, so that the compiler cannot merge them.
template <class D, int... kIndex>
HWY_INLINE float accumulate_all(D d, float factor, std::integer_sequence<int, kIndex...> /*sums*/) {
  return accumulate(d, factor, hn::Iota(d, kIndex)...);
}

/// Returns the count of multiply-adds that it has made.
double multiply_add() {
  const hn::ScalableTag<float> d;
  volatile float opaque = 0.5F;
  opaque = accumulate_all(d, opaque, std::make_integer_sequence<int, kSums>());
  return static_cast<double>(kRounds * kSums * hn::Lanes(d));
}

}  // namespace peak::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace peak {

HWY_EXPORT(multiply_add);

double median_rate() {
  using Clock = std::chrono::steady_clock;
  std::array<double, 61> rates{};
  for (double& rate : rates) {
    const Clock::time_point start = Clock::now();
    const double count = HWY_DYNAMIC_DISPATCH(multiply_add)();
    rate = count / std::chrono::duration<double>(Clock::now() - start).count();
  }
  std::sort(rates.begin(), rates.end());
  return rates[rates.size() / 2];
}

}  // namespace peak

int main() { std::cout << peak::median_rate() << '\n'; }
#endif
