#pragma once

#include "halay/device/kernel.h"

namespace halay::kernels {

// The arithmetic of these kernels is in activation-inl.h.

struct Activation {
  std::int64_t elements;
  ops::ActivationFunction function;
  const float* input;
  const float* factor;
  float* output;
};

inline Activation bind(const ops::Activation& op, const Frame& frame) {
  return {op.output.elements(), op.function, frame.at(op.input), frame.at(op.factor),
          frame.at(op.output)};
}

struct ActivationGradient {
  std::int64_t elements;
  ops::ActivationFunction function;
  const float* input;
  const float* factor;
  const float* output_gradient;
  float* input_gradient;
  float* factor_gradient;
};

inline ActivationGradient bind(const ops::ActivationGradient& op, const Frame& frame) {
  return {op.input.elements(),          op.function,
          frame.at(op.input),           frame.at(op.factor),
          frame.at(op.output_gradient), frame.at(op.input_gradient),
          frame.at(op.factor_gradient)};
}

}  // namespace halay::kernels
