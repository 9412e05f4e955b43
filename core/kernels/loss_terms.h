#pragma once

#include <cstdint>
#include <numeric>

#include "core/kernels/portable.h"
#include "halay/device/kernel.h"

namespace halay::kernels {

// Each back end sums a loss's terms in its own way, but computes one term with this code.

/// The weight of each term of a loss op.
struct TermWeights {
  /// If this is null, every weight is 1.
  const float* values;
  std::int64_t terms_per_weight;

  template <class Index>
  HALAY_PORTABLE float operator[](Index term) const {
    return values != nullptr ? values[term / static_cast<Index>(terms_per_weight)] : 1;
  }
};

inline TermWeights term_weights(const ops::Operand& weights, std::int64_t terms,
                                const Frame& frame) {
  return {frame.at(weights), weights.present() ? terms / weights.elements() : 1};
}

/// The target of a cross-entropy with label smoothing.
struct SmoothTarget {
  float amount;
  /// This is `amount` divided by the count of classes.
  float share;
  /// If this is null, every class has a weight of 1.
  const float* class_weights;
  /// The mean of the classes' weights.
  float mean_weight;

  HALAY_PORTABLE float relative_weight(std::int32_t label) const {
    return class_weights != nullptr ? 1 / class_weights[label] : 1;
  }

  /// Returns what class `c` gets of the moved probability.
  HALAY_PORTABLE float moved_to(std::int64_t c, std::int32_t label) const {
    return class_weights != nullptr ? share * class_weights[c] * relative_weight(label) : share;
  }

  /// Returns the sum over all classes, including what the label keeps.
  HALAY_PORTABLE float total(std::int32_t label) const {
    return 1 - amount + amount * mean_weight * relative_weight(label);
  }
};

/// `class_weights` is the op's list in the device's memory.
inline SmoothTarget smooth_target(const ops::SoftmaxCrossEntropy& op, const float* class_weights) {
  const auto& [amount, weights] = op.smoothing;
  const auto classes = static_cast<double>(op.logits.channels());
  const double mean =
      weights.empty() ? 1 : std::accumulate(weights.begin(), weights.end(), 0.0) / classes;
  return {amount, static_cast<float>(amount / classes), weights.empty() ? nullptr : class_weights,
          static_cast<float>(mean)};
}

// A call of the two structs below writes one term's gradient, and returns the weighted term.

struct SquaredErrorTerm {
  const float* outputs;
  const float* targets;
  TermWeights weights;
  float loss_scale;
  float* gradient;

  HALAY_PORTABLE double operator()(std::int64_t term) const {
    const float weight = weights[term];
    const float error = weight != 0 ? outputs[term] - targets[term] : 0;
    if (gradient != nullptr) gradient[term] = 2 * error * (loss_scale * weight);
    return static_cast<double>(error) * error * weight;
  }
};

inline std::int64_t term_count(const ops::SquaredError& op) { return op.outputs.elements(); }

inline SquaredErrorTerm bind_terms(const ops::SquaredError& op, const Frame& frame) {
  return {frame.at(op.outputs), frame.at(op.targets),
          term_weights(op.weights, term_count(op), frame), frame.loss_scale,
          frame.at(op.outputs_gradient)};
}

struct GivenTerm {
  const float* terms;
  TermWeights weights;
  float loss_scale;
  std::int64_t gradients_per_term;
  float* gradient;

  HALAY_PORTABLE double operator()(std::int64_t term) const {
    const float weight = weights[term];
    for (std::int64_t i = term * gradients_per_term; i < (term + 1) * gradients_per_term; ++i)
      gradient[i] = weight != 0 ? gradient[i] * (loss_scale * weight) : 0;
    return weight != 0 ? static_cast<double>(terms[term]) * weight : 0;
  }
};

inline std::int64_t term_count(const ops::ReduceLoss& op) { return op.terms.elements(); }

inline GivenTerm bind_terms(const ops::ReduceLoss& op, const Frame& frame) {
  return {frame.at(op.terms), term_weights(op.weights, term_count(op), frame), frame.loss_scale,
          op.gradient.present() ? op.gradient.elements() / term_count(op) : 0,
          frame.at(op.gradient)};
}

}  // namespace halay::kernels
