#include <algorithm>
#include <cmath>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/fast/fast.h"
#include "core/backends/cpu/threads.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/layer_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

void normalize_rows(const ops::LayerNorm& op, const Frame& frame, Range rows) {
  const std::int64_t width = op.input.channels();
  const auto count = static_cast<float>(width);
  const float* scale = frame.at(op.scale);
  const float* shift = frame.at(op.shift);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* input = frame.at(op.input) + row * width;
    float* output = frame.at(op.output) + row * width;
    float mean = 0;
    if (op.mean.present()) {
      mean =
          sum_of(width, [=](auto d, std::int64_t i) HWY_ATTR { return hn::LoadU(d, input + i); }) /
          count;
      frame.at(op.mean)[row] = mean;
    }
    const auto centred = [=](auto d, std::int64_t i) HWY_ATTR {
      return hn::Sub(hn::LoadU(d, input + i), hn::Set(d, mean));
    };
    const float squares = sum_of(width, [=](auto d, std::int64_t i) HWY_ATTR {
      return hn::Mul(centred(d, i), centred(d, i));
    });
    const float inverse = 1 / std::sqrt(squares / count + static_cast<float>(op.epsilon));
    frame.at(op.inverse_deviation)[row] = inverse;
    for_each_vector({0, width}, [=](auto d, std::int64_t i) HWY_ATTR {
      const auto normal = hn::Mul(centred(d, i), hn::Set(d, inverse));
      hn::StoreU(hn::MulAdd(normal, hn::LoadU(d, scale + i),
                            shift != nullptr ? hn::LoadU(d, shift + i) : hn::Zero(d)),
                 d, output + i);
    });
  }
}

/// Writes the input's gradient in `rows`, and adds these rows' terms of the parameters' gradients
/// to the two sums.
void differentiate_rows(const ops::LayerNormGradient& op, const Frame& frame, Range rows,
                        float* scale_sums, float* shift_sums) {
  const std::int64_t width = op.input.channels();
  const auto count = static_cast<float>(width);
  const float* scale = frame.at(op.scale);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const float* input = frame.at(op.input) + row * width;
    const float* above = frame.at(op.output_gradient) + row * width;
    float* gradient = frame.at(op.input_gradient) + row * width;
    const float mean = op.mean.present() ? frame.at(op.mean)[row] : 0;
    const float inverse = frame.at(op.inverse_deviation)[row];
    const auto normal = [=](auto d, std::int64_t i) HWY_ATTR {
      return hn::Mul(hn::Sub(hn::LoadU(d, input + i), hn::Set(d, mean)), hn::Set(d, inverse));
    };
    const auto scaled = [=](auto d, std::int64_t i) HWY_ATTR {
      return hn::Mul(hn::LoadU(d, above + i), hn::LoadU(d, scale + i));
    };
    // The gradient loses its mean, and its component along the normalised row.
    const float slope =
        sum_of(width, [=](auto d, std::int64_t i)
                          HWY_ATTR { return hn::Mul(scaled(d, i), normal(d, i)); }) /
        count;
    const float level = op.mean.present() ? sum_of(width, scaled) / count : 0;
    for_each_vector({0, width}, [=](auto d, std::int64_t i) HWY_ATTR {
      const auto x = normal(d, i);
      const auto term = hn::LoadU(d, above + i);
      const auto trend = hn::MulAdd(x, hn::Set(d, slope), hn::Set(d, level));
      hn::StoreU(hn::Mul(hn::Sub(scaled(d, i), trend), hn::Set(d, inverse)), d, gradient + i);
      hn::StoreU(hn::MulAdd(term, x, hn::LoadU(d, scale_sums + i)), d, scale_sums + i);
      hn::StoreU(hn::Add(term, hn::LoadU(d, shift_sums + i)), d, shift_sums + i);
    });
  }
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(normalize_rows);
HWY_EXPORT(differentiate_rows);

Kernel compile(const ops::LayerNorm& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    parallel_for(op.inverse_deviation.elements(), op.input.channels(), [&](Range rows) {
      HWY_DYNAMIC_DISPATCH(normalize_rows)(op, frame, rows);
    });
  };
}

Kernel compile(const ops::LayerNormGradient& op, Workspace& workspace) {
  const std::int64_t rows = op.inverse_deviation.elements();
  const std::int64_t width = op.input.channels();
  const std::int64_t workers = std::min(partial_sum_count(2 * width), rows);
  WorkspaceClaim claim(workspace);
  const WorkerScratch scale_sums(claim, workers, width);
  const WorkerScratch shift_sums(claim, workers, width);
  return [=](const Frame& frame) {
    for_each_share(rows, workers, [&](std::int64_t worker, Range share) {
      std::fill_n(scale_sums[worker], width, 0.0F);
      std::fill_n(shift_sums[worker], width, 0.0F);
      HWY_DYNAMIC_DISPATCH(differentiate_rows)
      (op, frame, share, scale_sums[worker], shift_sums[worker]);
    });
    add_up(scale_sums, workers, op.scale_gradient, op.write, frame);
    add_up(shift_sums, workers, op.shift_gradient, op.write, frame);
  };
}

}  // namespace halay::cpu
#endif
