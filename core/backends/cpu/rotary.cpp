#include <array>
#include <cmath>
#include <numbers>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/rotary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// This header must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

void rotate_steps(const ops::Rotary& op, const Frame& frame, Range steps) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const std::int64_t half = std::ssize(op.frequencies);
  const std::int64_t width = op.input.channels();
  std::array<float, ops::kMostHeadSize / 2> angles{};
  std::array<float, ops::kMostHeadSize / 2> cosines{};
  std::array<float, ops::kMostHeadSize / 2> sines{};
  for (std::int64_t step = steps.begin; step < steps.end; ++step) {
    // Whole turns are removed in float64, since a late position's angle has few digits to spare.
    const double position =
        static_cast<double>(frame.position + step) / (op.inverse ? -kTurn : kTurn);
    for (std::int64_t i = 0; i < half; ++i) {
      const double turns = position * op.frequencies[i];
      angles[i] = static_cast<float>((turns - std::rint(turns)) * kTurn);
    }
    for (std::int64_t i = 0; i < half; i += kLanes) {
      hn::StoreU(hn::Cos(Full(), hn::LoadU(Full(), &angles[i])), Full(), &cosines[i]);
      hn::StoreU(hn::Sin(Full(), hn::LoadU(Full(), &angles[i])), Full(), &sines[i]);
    }
    for (std::int64_t sample = 0; sample < op.input.rows(); ++sample) {
      const std::int64_t row = (sample * op.input.shape[1] + step) * width;
      for (std::int64_t head = row; head < row + width; head += 2 * half) {
        const float* input = frame.at(op.input) + head;
        float* output = frame.at(op.output) + head;
        for_each_vector({0, half}, [&](auto d, std::int64_t i) HWY_ATTR {
          const auto x = hn::LoadU(d, input + i);
          const auto y = hn::LoadU(d, input + half + i);
          const auto cosine = hn::LoadU(d, &cosines[i]);
          const auto sine = hn::LoadU(d, &sines[i]);
          hn::StoreU(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), d, output + i);
          hn::StoreU(hn::MulAdd(x, sine, hn::Mul(y, cosine)), d, output + half + i);
        });
      }
    }
  }
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(rotate_steps);

Kernel compile(const ops::Rotary& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    parallel_for(op.input.shape[1], op.input.rows() * op.input.channels(), [&](Range steps) {
      HWY_DYNAMIC_DISPATCH(rotate_steps)(op, frame, steps);
    });
  };
}

}  // namespace halay::cpu
#endif
