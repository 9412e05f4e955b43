#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"
#include "core/kernels/loss_terms.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/reductions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

void sum_columns(const ops::SumRows& op, const Frame& frame, Range columns) {
  const float* input = frame.at(op.input);
  float* sum = frame.at(op.sum);
  const std::int64_t width = op.input.row_elements();
  if (op.write == ops::Write::kReplace) std::fill(sum + columns.begin, sum + columns.end, 0.0F);
  for (std::int64_t row = 0; row < op.input.rows(); ++row, input += width) {
    for_each_vector(columns, [=](auto d, std::int64_t i) HWY_ATTR {
      hn::StoreU(hn::Add(hn::LoadU(d, sum + i), hn::LoadU(d, input + i)), d, sum + i);
    });
  }
}

bool all_finite(const float* values, Range range) {
  constexpr std::uint32_t kExponent = 0x7F800000;
  std::uint32_t largest = 0;
  for (std::int64_t i = range.begin; i < range.end; ++i)
    largest = std::max(largest, std::bit_cast<std::uint32_t>(values[i]) & kExponent);
  return largest != kExponent;
}

/// The compiler vectorises across the lanes, whose number does not follow the vector width.
double sum_of_squares(const float* values, std::int64_t count) {
  std::array<double, kernels::kNormLanes> sums{};
  for (std::int64_t i = 0; i < count; i += kernels::kNormLanes) {
    const std::int64_t lanes = std::min<std::int64_t>(kernels::kNormLanes, count - i);
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      sums[lane] += static_cast<double>(values[i + lane]) * values[i + lane];
    }
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(all_finite);
HWY_EXPORT(sum_columns);
HWY_EXPORT(sum_of_squares);

Kernel compile(const ops::SumRows& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    parallel_for(op.input.row_elements(), op.input.rows(), [&](Range columns) {
      HWY_DYNAMIC_DISPATCH(sum_columns)(op, frame, columns);
    });
  };
}

Kernel compile(const ops::EmbedGradient& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    const std::int64_t width = op.table_gradient.channels();
    float* table = frame.at(op.table_gradient);
    if (op.write == ops::Write::kReplace) std::fill_n(table, op.table_gradient.elements(), 0.0F);
    const float* above = frame.at(op.output_gradient);
    const kernels::Ids ids = kernels::bind_ids(op.ids, op.table_gradient, frame);
    for (std::int64_t i = 0, count = op.ids.elements(); i < count; ++i) {
      if (const std::int64_t id = ids.row(i); id >= 0) {
        float* row = table + id * width;
        std::transform(row, row + width, above, row, std::plus());
      }
      above += width;
    }
  };
}

template <class Op>
static Kernel sum_loss_terms(const Op& op) {
  return [op, count = kernels::term_count(op)](const Frame& frame) {
    const auto weighted_term = kernels::bind_terms(op, frame);
    double& total = frame.at<double>(op.totals)[0];
    for (std::int64_t term = 0; term < count; ++term) total += weighted_term(term);
  };
}

Kernel compile(const ops::SquaredError& op, Workspace& /*workspace*/) { return sum_loss_terms(op); }

Kernel compile(const ops::ReduceLoss& op, Workspace& /*workspace*/) { return sum_loss_terms(op); }

Kernel compile(const ops::FindNonFinite& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    const float* values = frame.at(op.values);
    std::atomic<bool> found = false;
    parallel_for(op.values.elements(), 1, [&](Range range) {
      if (!HWY_DYNAMIC_DISPATCH(all_finite)(values, range)) found = true;
    });
    if (!found) return;
    const float* bad = std::find_if(values, values + op.values.elements(),
                                    [](float value) { return !std::isfinite(value); });
    double& first = *frame.at<double>(op.first);
    first = std::min(first, static_cast<double>(op.base + (bad - values)));
  };
}

Kernel compile(const ops::SumSquares& op, Workspace& /*workspace*/) {
  return [op, elements = op.values.elements()](const Frame& frame) {
    parallel_for(op.sums.elements(), kernels::kNormBlockElements, [&](Range range) {
      for (std::int64_t block = range.begin; block < range.end; ++block) {
        const std::int64_t begin = block * kernels::kNormBlockElements;
        frame.at<double>(op.sums)[block] = HWY_DYNAMIC_DISPATCH(sum_of_squares)(
            frame.at(op.values) + begin, std::min(kernels::kNormBlockElements, elements - begin));
      }
    });
  };
}

Kernel compile(const ops::ClipNorm& op, Workspace& /*workspace*/) {
  return [op](const Frame& frame) {
    const double* sums = frame.at<double>(op.sums);
    const double norm = std::sqrt(std::accumulate(sums, sums + op.sums.elements(), 0.0));
    const float factor = kernels::clip_factor(norm, op.max_norm);
    if (op.norm.present()) *frame.at(op.norm) = static_cast<float>(norm);
    if (op.factor.present()) *frame.at(op.factor) = factor;
    if (op.values.present() && factor != 1)
      run(kernels::Scale{op.values.elements(), frame.at(op.values), &factor});
  };
}

}  // namespace halay::cpu
#endif
