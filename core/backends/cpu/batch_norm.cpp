#include <algorithm>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/batch_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {

/// Adds kRows rows to each channel's sum of `left` and sum of `left` x `right`. The sums are
/// float64 because the variance is a difference of them. The compiler vectorises the loop.
template <int kRows>
HWY_INLINE void add_rows(const float* left, const float* right, std::int64_t channels,
                         double* HWY_RESTRICT sums) {
  for (std::int64_t c = 0; c < channels; ++c) {
    double plain = sums[c];
    double products = sums[channels + c];
    for (int row = 0; row < kRows; ++row) {
      const double value = left[row * channels + c];
      plain += value;
      products += value * right[row * channels + c];
    }
    sums[c] = plain;
    sums[channels + c] = products;
  }
}

void sum_rows(const float* left, const float* right, Range rows, std::int64_t channels,
              double* sums) {
  std::fill_n(sums, 2 * channels, 0.0);
  std::int64_t row = rows.begin;
  for (; row + 4 <= rows.end; row += 4) {
    add_rows<4>(left + row * channels, right + row * channels, channels, sums);
  }
  for (; row < rows.end; ++row) {
    add_rows<1>(left + row * channels, right + row * channels, channels, sums);
  }
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {
namespace {

HWY_EXPORT(sum_rows);

auto sum_channels(const ops::Operand& left, const ops::Operand& right, WorkspaceClaim& claim) {
  const std::int64_t channels = left.channels();
  const std::int64_t rows = left.elements() / channels;
  // The number of parts depends only on the shape, so the thread count does not change the sums.
  const std::int64_t parts = std::min<std::int64_t>(divide_up(rows, 256), 64);
  const Scratch<double> partial = claim.take<double>(parts * 2 * channels);
  return [=](const Frame& frame, double* sums) {
    parallel_for(parts, left.elements() / parts, [&](Range range) {
      for (std::int64_t part = range.begin; part < range.end; ++part) {
        HWY_DYNAMIC_DISPATCH(sum_rows)
        (frame.at(left), frame.at(right), share_of(rows, parts, part), channels,
         partial.get() + part * 2 * channels);
      }
    });
    std::fill_n(sums, 2 * channels, 0.0);
    for (std::int64_t part = 0; part < parts; ++part) {
      std::transform(sums, sums + 2 * channels, partial.get() + part * 2 * channels, sums,
                     std::plus());
    }
    sums[2 * channels] = static_cast<double>(rows);
  };
}

}  // namespace

Kernel compile(const ops::ChannelSums& op, Workspace& workspace) {
  WorkspaceClaim claim(workspace);
  return [op, sum = sum_channels(op.left, op.right, claim)](const Frame& frame) {
    sum(frame, frame.at<double>(op.sums));
  };
}

template <kernels::BatchNormOp Op>
Kernel compile(const Op& op, Workspace& workspace) {
  return kernels::compose(op, WorkspaceClaim(workspace), run, sum_channels);
}
template Kernel compile(const ops::BatchNorm&, Workspace&);
template Kernel compile(const ops::BatchNormGradient&, Workspace&);
template Kernel compile(const ops::BatchNormInference&, Workspace&);

}  // namespace halay::cpu
#endif
