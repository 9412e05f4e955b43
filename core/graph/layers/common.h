#pragma once

#include <cmath>

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "halay/graph/layer.h"

// The built-in layers share these helpers.
namespace halay::layers {

inline void require(bool condition, std::string_view otherwise) {
  if (!condition) throw InputError(std::string(otherwise));
}

inline const Shape& only_input(const std::vector<Shape>& inputs) {
  require(inputs.size() == 1, fmt::format("takes 1 input, not {}", inputs.size()));
  return inputs.front();
}

inline void require_rate(double rate) {
  require(rate >= 0 && rate < 1,
          fmt::format("a dropout rate must be at least 0 and below 1, not {:g}", rate));
}

inline void require_sequence(const Shape& input) {
  require(input.size() == 2, fmt::format("takes steps x width, not {}", shape_text(input)));
}

/// Returns an operand that is left out if the list does not reach `index`.
inline ops::Operand optional_operand(const ops::Operands& list, std::size_t index) {
  return index < list.size() ? list[index] : ops::Operand();
}

/// Returns the op that gives the gradient of a parameter that is added to every sample.
inline ops::SumRows sum_over_samples(const ops::Operand& above, const ops::Operand& gradient,
                                     ops::Write write) {
  return {above.reshaped({above.rows(), above.row_elements()}),
          gradient.reshaped({gradient.elements()}), write};
}

/// Returns the copy of the same rows in the opposite direction, which a gradient needs.
inline ops::CopyRows reversed(ops::CopyRows copy) {
  std::swap(copy.input, copy.output);
  std::swap(copy.from, copy.to);
  return copy;
}

/// Emits the backward pass of input x weight^T + bias, or of input x weight + bias if the weight is
/// `transposed`. The bias is optional. Returns the input's gradient, if `call` needs it.
ops::Operand linear_backward(const ops::Operand& input, const ops::Operand& weight,
                             const ops::Operand& above, const ops::Operand& weight_gradient,
                             const ops::Operand& bias_gradient, const LayerCall& call, OpSink& sink,
                             bool transposed = false);

using Attributes = decltype(LayerSpec::attributes);

/// Returns the attributes of a layer whose options are single numbers.
template <class Number = std::int64_t>
Attributes attributes_of(
    std::initializer_list<std::pair<const char*, std::type_identity_t<Number>>> options) {
  Attributes attributes;
  for (const auto& [name, value] : options) attributes[name] = {static_cast<double>(value)};
  return attributes;
}

inline Attributes attributes_of(const ops::Window& window) {
  return attributes_of(
      {{"size", window.size}, {"stride", window.stride}, {"padding", window.padding}});
}

inline void require_image(const Shape& input) {
  require(input.size() == 3,
          fmt::format("takes height x width x channels, not {}", shape_text(input)));
}

inline void require_valid(const ops::Window& window) {
  require(window.size >= 1 && window.stride >= 1, "size and stride must be at least 1");
  require(window.padding >= 0 && window.padding < window.size,
          "padding must be at least 0 and less than the size");
}

/// Views a tensor as a matrix whose columns are its last axis.
inline ops::Operand as_matrix(const ops::Operand& tensor) {
  return tensor.reshaped({tensor.elements() / tensor.channels(), tensor.channels()});
}

inline float glorot_bound(std::int64_t fan_in, std::int64_t fan_out) {
  return static_cast<float>(std::sqrt(6.0 / static_cast<double>(fan_in + fan_out)));
}

}  // namespace halay::layers
