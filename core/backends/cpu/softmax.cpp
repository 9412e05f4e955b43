#include <algorithm>
#include <cmath>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/fast/rows.h"
#include "core/backends/cpu/threads.h"
#include "core/kernels/loss_terms.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// This header must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

/// Returns the first of the largest logits. With a NaN among them, it may return any logit.
const float* first_largest(const float* logits, std::int64_t classes) {
  if (classes < kLanes) return std::max_element(logits, logits + classes);
  const Full d;
  Vector largest = hn::LoadU(d, logits);
  cover_with_vectors(classes, [&](std::int64_t i) HWY_ATTR {
    largest = hn::Max(largest, hn::LoadU(d, logits + i));
  });
  largest = hn::MaxOfLanes(d, largest);
  for (std::int64_t i = 0; i < classes; i += kLanes) {
    const float* values = logits + std::min(i, classes - kLanes);
    if (const auto lane = hn::FindFirstTrue(d, hn::Eq(hn::LoadU(d, values), largest)); lane >= 0)
      return values + lane;
  }
  return logits;
}

/// Returns the sum of exp(logit - largest), and stores the terms if `terms` is not null.
double sum_exponentials(const float* logits, std::int64_t classes, float largest, float* terms) {
  double sum = 0;
  for_each_vector({0, classes}, [&](auto d, std::int64_t i) HWY_ATTR {
    const auto shifted = hn::Sub(hn::LoadU(d, logits + i), hn::Set(d, largest));
    // Highway's Exp turns a NaN into 0, which would hide a diverged model.
    const auto term = hn::IfThenElse(hn::IsNaN(shifted), shifted, hn::Exp(d, shifted));
    if (terms != nullptr) hn::StoreU(term, d, terms + i);
    sum += hn::GetLane(hn::SumOfLanes(d, term));
  });
  return sum;
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {
namespace {

HWY_EXPORT(first_largest);
HWY_EXPORT(sum_exponentials);

struct RowScore {
  double loss;
  bool correct;
};

RowScore score_row(const ops::SoftmaxCrossEntropy& op, const kernels::SmoothTarget& target,
                   const Frame& frame, std::int64_t row) {
  const std::int64_t classes = op.logits.shape[1];
  const float* logits = frame.at(op.logits) + row * classes;
  const std::int32_t label = frame.at<std::int32_t>(op.labels)[row];
  float* gradient =
      op.logits_gradient.present() ? frame.at(op.logits_gradient) + row * classes : nullptr;

  const float weight = kernels::term_weights(op.weights, op.logits.rows(), frame)[row];
  if (weight == 0) {
    if (gradient != nullptr) std::fill_n(gradient, classes, 0.0F);
    return {};
  }

  const float* largest = HWY_DYNAMIC_DISPATCH(first_largest)(logits, classes);
  const double sum = HWY_DYNAMIC_DISPATCH(sum_exponentials)(logits, classes, *largest, gradient);
  const float scale = frame.loss_scale * weight;
  const double total = target.total(label);
  const double kept = 1 - target.amount;
  if (gradient != nullptr) {
    const auto factor = static_cast<float>(scale * total / sum);
    const auto at_label = static_cast<float>((gradient[label] * total / sum - kept) * scale);
    copy_rows({gradient}, {gradient}, 1, classes, factor);
    gradient[label] = at_label;
  }
  double loss = total * std::log(sum) + kept * (static_cast<double>(*largest) - logits[label]);
  for (std::int64_t c = 0; target.amount > 0 && c < classes; ++c) {
    const float moved = target.moved_to(c, label);
    loss += moved * (*largest - logits[c]);
    if (gradient != nullptr) gradient[c] -= moved * scale;
  }
  return {loss * weight, largest == logits + label};
}

}  // namespace

Kernel compile(const ops::SoftmaxCrossEntropy& op, Workspace& workspace) {
  const std::int64_t rows = op.logits.rows();
  workspace.reserve(rows * static_cast<std::int64_t>(sizeof(RowScore)));
  return [=, &workspace](const Frame& frame) {
    auto* scores = workspace.at<RowScore>();
    const auto target = kernels::smooth_target(op, op.smoothing.class_weights.data());
    parallel_for(rows, op.logits.row_elements(), [&](Range range) {
      for (std::int64_t row = range.begin; row < range.end; ++row) {
        scores[row] = score_row(op, target, frame, row);
      }
    });
    auto* totals = frame.at<double>(op.totals);
    for (std::int64_t row = 0; row < rows; ++row) {
      totals[0] += scores[row].loss;
      totals[1] += scores[row].correct ? 1 : 0;
    }
  };
}

}  // namespace halay::cpu
#endif
