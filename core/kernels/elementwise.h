#pragma once

#include <cmath>
#include <cstdint>
#include <tuple>

#include "core/base/random.h"
#include "core/kernels/floats.h"

// These structs are the element-wise ops as flat kernel arguments. `bind` runs on the host, and
// computes everything that one launch needs. The arithmetic is in elementwise-inl.h.
namespace halay::kernels {

struct Add {
  std::int64_t elements;
  Floats left;
  Floats right;
  Floats sum;

  auto layout() const { return std::tuple(left, right, sum); }
};

inline Add bind(const ops::Add& op, const Frame& frame) {
  return {op.sum.elements(), floats(op.left, frame), floats(op.right, frame),
          floats(op.sum, frame)};
}

struct Relu {
  std::int64_t elements;
  Floats input;
  Floats output;

  auto layout() const { return std::tuple(input, output); }
};

inline Relu bind(const ops::Relu& op, const Frame& frame) {
  return {op.input.elements(), floats(op.input, frame), floats(op.output, frame)};
}

struct ReluGradient {
  std::int64_t elements;
  Floats output;
  Floats output_gradient;
  Floats addend;
  Floats input_gradient;

  auto layout() const { return std::tuple(output, output_gradient, addend, input_gradient); }
};

inline ReluGradient bind(const ops::ReluGradient& op, const Frame& frame) {
  return {op.output.elements(), floats(op.output, frame), floats(op.output_gradient, frame),
          floats(op.addend, frame), floats(op.input_gradient, frame)};
}

struct Dropout {
  std::int64_t elements;
  std::int64_t row_elements;
  Floats input;
  Floats output;
  Random row_keys;
  std::int64_t first_sample;
  /// An element is dropped if its 24-bit random number is below this threshold.
  float threshold;
  float scale;

  auto layout() const { return std::tuple(row_elements, input, output); }
};

/// Returns the keys of a step's dropout masks, which a sample's place in the global batch indexes.
inline Random dropout_keys(const Frame& frame, std::uint64_t stream) {
  return Random(frame.seed, RandomPurpose::kDropout).fork(frame.step).fork(stream);
}

inline Dropout bind(const ops::Dropout& op, const Frame& frame) {
  return {.elements = op.output.elements(),
          .row_elements = op.output.row_elements(),
          .input = floats(op.input, frame),
          .output = floats(op.output, frame),
          .row_keys = dropout_keys(frame, op.stream),
          .first_sample = frame.first_sample,
          .threshold = op.rate * 0x1p24F,
          .scale = 1 / (1 - op.rate)};
}

/// Multiplies by a factor that an earlier kernel left in memory.
struct Scale {
  std::int64_t elements;
  float* values;
  const float* factor;

  auto layout() const { return std::tuple(values); }
};

/// Every back end sums a norm in the same order, so that all replicas clip by the same factor. The
/// values are cut into blocks, and element i of a block is added to lane i % kNormLanes. Then each
/// block's lanes are summed, and finally the blocks.
inline constexpr std::int64_t kNormBlockElements = ops::SumSquares::kBlockElements;
inline constexpr int kNormLanes = 32;

/// Returns the factor by which ClipNorm scales the gradients. The small constant is PyTorch's.
constexpr float clip_factor(double norm, double max_norm) {
  const double factor = max_norm / (norm + 1e-6);
  return factor > 1 ? 1.0F : static_cast<float>(factor);
}

/// The arguments that every optimizer's update takes.
struct UpdateTerms {
  float* weights;
  const float* gradients;
  float rate;
  float weight_decay;
  /// This is null if the gradients are used as they are.
  const float* gradient_factor;
};

template <class Update>
UpdateTerms bind_update_terms(const Update& op, const Frame& frame) {
  return {frame.at(op.weights), frame.at(op.gradients), static_cast<float>(frame.learning_rate),
          static_cast<float>(op.weight_decay), frame.at(op.gradient_factor)};
}

/// `velocity` is null without momentum.
struct Momentum {
  float* velocity;
  float momentum;
};

/// A running average, which is updated as average = keep x average + take x value.
struct RunningAverage {
  float* average;
  float keep;
  float take;
};

inline RunningAverage bind_average(float* average, double decay) {
  return {average, static_cast<float>(decay), static_cast<float>(1 - decay)};
}

struct MovingAverage {
  std::int64_t elements;
  const float* values;
  RunningAverage average;

  auto layout() const { return std::tuple(values, average.average); }
};

inline MovingAverage bind(const ops::MovingAverage& op, const Frame& frame) {
  return {op.values.elements(), frame.at(op.values), bind_average(frame.at(op.average), op.decay)};
}

struct SgdUpdate {
  std::int64_t elements;
  UpdateTerms terms;
  Momentum momentum;

  auto layout() const { return std::tuple(terms.weights, terms.gradients, momentum.velocity); }
};

inline SgdUpdate bind(const ops::SgdUpdate& op, const Frame& frame) {
  return {op.weights.elements(),
          bind_update_terms(op, frame),
          {frame.at(op.velocity), static_cast<float>(op.momentum)}};
}

struct RmsPropUpdate {
  std::int64_t elements;
  UpdateTerms terms;
  Momentum momentum;
  RunningAverage mean_square;
  float epsilon;

  auto layout() const {
    return std::tuple(terms.weights, terms.gradients, momentum.velocity, mean_square.average);
  }
};

inline RmsPropUpdate bind(const ops::RmsPropUpdate& op, const Frame& frame) {
  return {op.weights.elements(),
          bind_update_terms(op, frame),
          {frame.at(op.velocity), static_cast<float>(op.momentum)},
          bind_average(frame.at(op.mean_square), op.decay),
          static_cast<float>(op.epsilon)};
}

struct AdamUpdate {
  std::int64_t elements;
  /// `terms.rate` includes the bias correction of the mean.
  UpdateTerms terms;
  RunningAverage mean;
  RunningAverage mean_square;
  float root_correction;
  float epsilon;
  /// The factor by which decoupled weight decay scales the weights. It is 1 without such decay.
  float shrink;

  auto layout() const {
    return std::tuple(terms.weights, terms.gradients, mean.average, mean_square.average);
  }
};

inline AdamUpdate bind(const ops::AdamUpdate& op, const Frame& frame) {
  const auto step = static_cast<double>(frame.step);
  UpdateTerms terms = bind_update_terms(op, frame);
  terms.rate = static_cast<float>(frame.learning_rate / (1 - std::pow(op.beta1, step)));
  if (op.decoupled) terms.weight_decay = 0;
  return {
      .elements = op.weights.elements(),
      .terms = terms,
      .mean = bind_average(frame.at(op.mean), op.beta1),
      .mean_square = bind_average(frame.at(op.mean_square), op.beta2),
      .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, step))),
      .epsilon = static_cast<float>(op.epsilon),
      .shrink = op.decoupled ? static_cast<float>(1 - frame.learning_rate * op.weight_decay) : 1};
}

}  // namespace halay::kernels
