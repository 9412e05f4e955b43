#pragma once

#include <tuple>

#include "core/kernels/floats.h"
#include "halay/base/range.h"

// These are the arguments of pooling and upsampling. The arithmetic of average pooling is in
// average_pool-inl.h. A row here is one pixel of the tensor that the kernel writes.
namespace halay::kernels {

struct PoolAxis {
  ops::Window window;
  std::int64_t inputs;
  std::int64_t outputs;

  constexpr Range inputs_under(std::int64_t output) const {
    const std::int64_t first = output * window.stride - window.padding;
    return {std::max<std::int64_t>(first, 0), std::min(first + window.size, inputs)};
  }

  template <class Index>
  constexpr Range outputs_over(Index input) const {
    const auto padded = static_cast<Index>(input + window.padding);
    const auto size = static_cast<Index>(window.size);
    const auto stride = static_cast<Index>(window.stride);
    return {padded < size ? 0 : (padded - size) / stride + 1,
            std::min<std::int64_t>(padded / stride + 1, outputs)};
  }
};

template <class Index>
struct Pixel {
  Index image, y, x;
};

/// Returns the place of pixel number `pixel` in a batch of images of the given size.
template <class Index>
constexpr Pixel<Index> locate(Index pixel, std::int64_t height, std::int64_t width) {
  const Index line = pixel / static_cast<Index>(width);
  return {line / static_cast<Index>(height), line % static_cast<Index>(height),
          pixel % static_cast<Index>(width)};
}

struct Pool {
  std::int64_t elements;
  std::int64_t row_elements;
  PoolAxis down;
  PoolAxis across;
  Floats source;
  Floats target;

  auto layout() const { return std::tuple(row_elements, source, target); }
};

struct AveragePool : Pool {};
struct AveragePoolGradient : Pool {};

/// The kernel writes a target of the output's shape.
inline Pool bind_pool(const Shape& input, const Shape& output, const ops::AverageWindow& window,
                      Floats source, Floats target) {
  return {element_count(output),
          output.back(),
          {window.rows, input[1], output[1]},
          {window.columns, input[2], output[2]},
          source,
          target};
}

/// The kernel writes a target of the input's shape.
inline Pool bind_pool_gradient(const Shape& input, const Shape& output,
                               const ops::AverageWindow& window, Floats source, Floats target) {
  Pool pool = bind_pool(input, output, window, source, target);
  pool.elements = element_count(input);
  return pool;
}

inline AveragePool bind(const ops::AveragePool& op, const Frame& frame) {
  return {bind_pool(op.input.shape, op.output.shape, op.window, floats(op.input, frame),
                    floats(op.output, frame))};
}

inline AveragePoolGradient bind(const ops::AveragePoolGradient& op, const Frame& frame) {
  return {bind_pool_gradient(op.input_gradient.shape, op.output_gradient.shape, op.window,
                             floats(op.output_gradient, frame), floats(op.input_gradient, frame))};
}

/// One axis of an upsampling. Its arithmetic is in upsample-inl.h.
struct UpsampleAxis {
  std::int64_t inputs;
  std::int64_t factor;
  bool bilinear;

  /// Returns the share of `input` in `output`.
  constexpr float weight(std::int64_t input, std::int64_t output) const {
    if (!bilinear) return 1;
    // These places are in units of half an output pixel, so that they are whole numbers.
    const std::int64_t unit = 2 * factor;
    const std::int64_t place =
        std::clamp<std::int64_t>(2 * output + 1 - factor, 0, (inputs - 1) * unit) - input * unit;
    return static_cast<float>(std::max<std::int64_t>(unit - (place < 0 ? -place : place), 0)) /
           static_cast<float>(unit);
  }

  template <class Index>
  constexpr Range inputs_under(Index output) const {
    const auto step = static_cast<Index>(factor);
    if (!bilinear) return {output / step, output / step + 1};
    const std::int64_t right = (2 * output + 1 + step) / (2 * step);
    return {std::max<std::int64_t>(right - 1, 0), std::min(right + 1, inputs)};
  }

  constexpr Range outputs_over(std::int64_t input) const {
    const std::int64_t reach = bilinear ? factor / 2 : 0;
    return {std::max<std::int64_t>(input * factor - reach, 0),
            std::min((input + 1) * factor + reach, inputs * factor)};
  }
};

struct Upsample {
  std::int64_t elements;
  std::int64_t row_elements;
  UpsampleAxis down;
  UpsampleAxis across;
  /// If this is set, the source is the large image, and the target the small one.
  bool is_gradient;
  Floats source;
  Floats target;

  auto layout() const { return std::tuple(row_elements, source, target); }
};

inline Upsample bind_upsample(const ops::Operand& source, const ops::Operand& target, bool bilinear,
                              bool is_gradient, const Frame& frame) {
  const Shape& small = (is_gradient ? target : source).shape;
  const std::int64_t factor = (is_gradient ? source : target).shape[1] / small[1];
  return {target.elements(),
          target.channels(),
          {small[1], factor, bilinear},
          {small[2], factor, bilinear},
          is_gradient,
          floats(source, frame),
          floats(target, frame)};
}

inline Upsample bind(const ops::Upsample& op, const Frame& frame) {
  return bind_upsample(op.input, op.output, op.bilinear, false, frame);
}

inline Upsample bind(const ops::UpsampleGradient& op, const Frame& frame) {
  return bind_upsample(op.output_gradient, op.input_gradient, op.bilinear, true, frame);
}

}  // namespace halay::kernels
