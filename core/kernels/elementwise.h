#pragma once

#include <cmath>
#include <cstdint>

#include "halay/base/random.h"
#include "halay/device/kernel.h"

// The element-wise ops as flat arguments: `bind` works out, on the host, all that one launch
// needs. The arithmetic on those arguments is in elementwise-inl.h.
namespace halay::kernels {

struct Add {
  std::int64_t elements;
  const float* left;
  const float* right;
  float* sum;
};

inline Add bind(const ops::Add& op, const Frame& frame) {
  return {op.sum.elements(), frame.at(op.left), frame.at(op.right), frame.at(op.sum)};
}

struct Relu {
  std::int64_t elements;
  const float* input;
  float* output;
};

inline Relu bind(const ops::Relu& op, const Frame& frame) {
  return {op.input.elements(), frame.at(op.input), frame.at(op.output)};
}

struct ReluGradient {
  std::int64_t elements;
  const float* output;
  const float* output_gradient;
  float* input_gradient;
};

inline ReluGradient bind(const ops::ReluGradient& op, const Frame& frame) {
  return {op.output.elements(), frame.at(op.output), frame.at(op.output_gradient),
          frame.at(op.input_gradient)};
}

struct Dropout {
  std::int64_t elements;
  std::int64_t row_elements;
  const float* input;
  float* output;
  Random row_keys;
  std::int64_t first_sample;
  /// An element is dropped if its 24 random bits lie below this.
  float threshold;
  float scale;
};

inline Dropout bind(const ops::Dropout& op, const Frame& frame) {
  return {.elements = op.output.elements(),
          .row_elements = op.output.row_elements(),
          .input = frame.at(op.input),
          .output = frame.at(op.output),
          .row_keys = Random(frame.seed, RandomPurpose::kDropout).fork(frame.step).fork(op.stream),
          .first_sample = frame.first_sample,
          .threshold = op.rate * 0x1p24F,
          .scale = 1 / (1 - op.rate)};
}

/// Multiplies by a factor that an earlier kernel left in memory.
struct Scale {
  std::int64_t elements;
  float* values;
  const float* factor;
};

/// Every back end adds up a norm in one order, so that all replicas clip by the same factor: in
/// blocks, within which element i goes to lane i % kNormLanes; then the lanes, then the blocks.
inline constexpr std::int64_t kNormBlockElements = ops::SumSquares::kBlockElements;
inline constexpr int kNormLanes = 32;

/// What ClipNorm multiplies by; the small constant is PyTorch's.
constexpr float clip_factor(double norm, double max_norm) {
  const double factor = max_norm / (norm + 1e-6);
  return factor > 1 ? 1.0F : static_cast<float>(factor);
}

/// What all optimizers share.
struct Descent {
  float* weights;
  const float* gradients;
  float rate;
  float weight_decay;
};

template <class Update>
Descent bind_descent(const Update& op, const Frame& frame) {
  return {frame.at(op.weights), frame.at(op.gradients), static_cast<float>(frame.learning_rate),
          static_cast<float>(op.weight_decay)};
}

/// `velocity` is null without momentum.
struct Momentum {
  float* velocity;
  float momentum;
};

/// average = keep x average + take x value.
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
};

inline MovingAverage bind(const ops::MovingAverage& op, const Frame& frame) {
  return {op.values.elements(), frame.at(op.values), bind_average(frame.at(op.average), op.decay)};
}

struct SgdUpdate {
  std::int64_t elements;
  Descent descent;
  Momentum momentum;
};

inline SgdUpdate bind(const ops::SgdUpdate& op, const Frame& frame) {
  return {op.weights.elements(),
          bind_descent(op, frame),
          {frame.at(op.velocity), static_cast<float>(op.momentum)}};
}

struct RmsPropUpdate {
  std::int64_t elements;
  Descent descent;
  Momentum momentum;
  RunningAverage mean_square;
  float epsilon;
};

inline RmsPropUpdate bind(const ops::RmsPropUpdate& op, const Frame& frame) {
  return {op.weights.elements(),
          bind_descent(op, frame),
          {frame.at(op.velocity), static_cast<float>(op.momentum)},
          bind_average(frame.at(op.mean_square), op.decay),
          static_cast<float>(op.epsilon)};
}

struct AdamUpdate {
  std::int64_t elements;
  /// Its rate holds the mean's bias correction.
  Descent descent;
  RunningAverage mean;
  RunningAverage mean_square;
  float root_correction;
  float epsilon;
  /// Decoupled weight decay; 1 for none.
  float shrink;
};

inline AdamUpdate bind(const ops::AdamUpdate& op, const Frame& frame) {
  const auto step = static_cast<double>(frame.step);
  Descent descent = bind_descent(op, frame);
  descent.rate = static_cast<float>(frame.learning_rate / (1 - std::pow(op.beta1, step)));
  if (op.decoupled) descent.weight_decay = 0;
  return {
      .elements = op.weights.elements(),
      .descent = descent,
      .mean = bind_average(frame.at(op.mean), op.beta1),
      .mean_square = bind_average(frame.at(op.mean_square), op.beta2),
      .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, step))),
      .epsilon = static_cast<float>(op.epsilon),
      .shrink = op.decoupled ? static_cast<float>(1 - frame.learning_rate * op.weight_decay) : 1};
}

}  // namespace halay::kernels
