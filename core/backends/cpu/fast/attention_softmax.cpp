#include "core/backends/cpu/fast/attention_softmax.h"

#include <cfloat>
#include <cmath>

#include "core/kernels/flat.h"
#include "halay/base/range.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/fast/attention_softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// This header must follow highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"
#undef HALAY_LANES
#define HALAY_LANES HWY_INLINE
#include "core/kernels/elementwise-inl.h"
// This file uses the helpers of the one above, so it must come after it.
#include "core/kernels/activation-inl.h"

/// Sets the scores that a query does not see to minus infinity, which gives them no probability.
void hide_keys(const ScoreBlock& block) {
  const Full d;
  const Vector hidden = hn::Set(d, -INFINITY);
  for (std::int64_t key = block.mask != nullptr ? 0 : block.diagonal + 1; key < block.keys; ++key) {
    const bool is_masked = block.mask != nullptr && block.mask[key] == 0;
    const std::int64_t blind = is_masked ? block.columns : key - block.diagonal;
    for (std::int64_t column = 0; column < blind; column += kLanes) {
      float* scores = block.scores + key * block.columns + column;
      hn::StoreU(hn::IfThenElse(hn::FirstN(d, blind - column), hidden, hn::LoadU(d, scores)), d,
                 scores);
    }
  }
}

/// Returns 0 for the probabilities that dropout drops, and its scale for the others.
HWY_INLINE Vector dropout_factor(const ScoreBlock& block, std::int64_t key, std::int64_t column) {
  const Full d;
  if (block.dropout_rate == 0) return hn::Set(d, 1.0F);
  const hn::RebindToUnsigned<Full> words;
  const auto first =
      static_cast<std::uint32_t>(block.first_element + column * block.per_query + key);
  const auto elements = hn::Add(
      hn::Mul(hn::Iota(words, 0), hn::Set(words, static_cast<std::uint32_t>(block.per_query))),
      hn::Set(words, first));
  return hn::IfThenElseZero(
      dropout_keeps(d, block.dropout_key, elements, block.dropout_rate * 0x1p24F),
      hn::Set(d, 1 / (1 - block.dropout_rate)));
}

/// `block` is passed by value, so the compiler knows that no store can change it.
void find_terms(const ScoreBlock block, float* log_sum_exp, float* factors) {
  const Full d;
  hide_keys(block);
  for (std::int64_t column = 0; column < block.columns; column += kLanes) {
    float* const scores = block.scores + column;
    Vector largest = hn::Set(d, -FLT_MAX);
    for (std::int64_t key = 0; key < block.keys; ++key)
      largest = hn::Max(largest, hn::LoadU(d, scores + key * block.columns));
    Vector sum = hn::Zero(d);
    for (std::int64_t key = 0; key < block.keys; ++key) {
      float* const score = scores + key * block.columns;
      const Vector term = exponential(d, hn::Sub(hn::LoadU(d, score), largest));
      sum = hn::Add(sum, term);
      hn::StoreU(hn::Mul(term, dropout_factor(block, key, column)), d, score);
    }
    const auto sees_nothing = hn::Eq(sum, hn::Zero(d));
    // Highway's Log would turn a NaN into a number.
    const Vector logarithm = hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(d, sum));
    hn::StoreU(hn::IfThenZeroElse(sees_nothing, hn::Add(largest, logarithm)), d,
               log_sum_exp + column);
    hn::StoreU(hn::IfThenZeroElse(sees_nothing, hn::Div(hn::Set(d, 1.0F), sum)), d,
               factors + column);
  }
}

void find_gradients(const ScoreBlock block, const float* log_sum_exp, const float* dots,
                    float* gradients) {
  const Full d;
  hide_keys(block);
  for (std::int64_t key = 0; key < block.keys; ++key) {
    for (std::int64_t column = 0; column < block.columns; column += kLanes) {
      const std::int64_t i = key * block.columns + column;
      const Vector probability = exponential(
          d, hn::Sub(hn::LoadU(d, block.scores + i), hn::LoadU(d, log_sum_exp + column)));
      const Vector factor = dropout_factor(block, key, column);
      const Vector centred =
          hn::MulSub(hn::LoadU(d, gradients + i), factor, hn::LoadU(d, dots + column));
      hn::StoreU(hn::Mul(probability, factor), d, block.scores + i);
      hn::StoreU(hn::Mul(probability, centred), d, gradients + i);
    }
  }
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(find_terms);
HWY_EXPORT(find_gradients);

void softmax_terms(const ScoreBlock& block, float* log_sum_exp, float* factors) {
  HWY_DYNAMIC_DISPATCH(find_terms)(block, log_sum_exp, factors);
}

void softmax_gradients(const ScoreBlock& block, const float* log_sum_exp, const float* dots,
                       float* gradients) {
  HWY_DYNAMIC_DISPATCH(find_gradients)(block, log_sum_exp, dots, gradients);
}

}  // namespace halay::cpu
#endif
