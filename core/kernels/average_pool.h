#pragma once

#include "halay/base/range.h"
#include "halay/device/kernel.h"

// These are the arguments of average pooling, whose arithmetic is in average_pool-inl.h. A row here
// is one pixel of the tensor that the kernel writes.
namespace halay::kernels {

struct PoolAxis {
  ops::Window window;
  std::int64_t inputs;
  std::int64_t outputs;

  constexpr Range inputs_under(std::int64_t output) const {
    const std::int64_t first = output * window.stride - window.padding;
    return {std::max<std::int64_t>(first, 0), std::min(first + window.size, inputs)};
  }

  constexpr Range outputs_over(std::int64_t input) const {
    const std::int64_t padded = input + window.padding;
    return {padded < window.size ? 0 : (padded - window.size) / window.stride + 1,
            std::min(padded / window.stride + 1, outputs)};
  }
};

struct AveragePool {
  std::int64_t elements;
  std::int64_t row_elements;
  PoolAxis down;
  PoolAxis across;
  const float* source;
  float* target;
};

struct AveragePoolGradient : AveragePool {};

inline AveragePool bind_pool(const Shape& input, const Shape& output,
                             const ops::AverageWindow& window, const ops::Operand& source,
                             const ops::Operand& target, const Frame& frame) {
  return {target.elements(),
          target.channels(),
          {window.rows, input[1], output[1]},
          {window.columns, input[2], output[2]},
          frame.at(source),
          frame.at(target)};
}

inline AveragePool bind(const ops::AveragePool& op, const Frame& frame) {
  return bind_pool(op.input.shape, op.output.shape, op.window, op.input, op.output, frame);
}

inline AveragePoolGradient bind(const ops::AveragePoolGradient& op, const Frame& frame) {
  return {bind_pool(op.input_gradient.shape, op.output_gradient.shape, op.window,
                    op.output_gradient, op.input_gradient, frame)};
}

}  // namespace halay::kernels
