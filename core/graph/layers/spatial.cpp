#include <optional>
#include <utility>

#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

namespace halay::layers {
namespace {

/// Returns the shape of the output when `window` slides over `image`.
Shape slide(const ops::Window& window, const Shape& image) {
  require_image(image);
  require_valid(window);
  require(std::min(image[0], image[1]) + 2 * window.padding >= window.size,
          fmt::format("a {0}x{0} window does not fit in {1}", window.size, shape_text(image)));
  return {window.positions(image[0]), window.positions(image[1]), image[2]};
}

ops::Window window_of(const PoolOptions& options) {
  return {options.size, options.stride == 0 ? options.size : options.stride, options.padding};
}

class Convolution final : public Layer {
 public:
  explicit Convolution(const ConvolutionOptions& options)
      : channels_(options.channels),
        bias_(options.bias),
        window_{options.size, options.stride, options.padding} {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require(channels_ >= 1, "needs at least 1 output channel");
    LayerSpec spec{.output = slide(window_, only_input(inputs)),
                   .kind = "convolution",
                   .attributes = attributes_of(window_)};
    const std::int64_t input_channels = std::exchange(spec.output[2], channels_);
    const std::int64_t taps = window_.size * window_.size;
    spec.parameters.push_back(
        {.name = "weight",
         .shape = {channels_, input_channels, window_.size, window_.size},
         .initial_bound = glorot_bound(input_channels * taps, channels_ * taps),
         .channels_last = true});
    if (bias_) spec.parameters.push_back({.name = "bias", .shape = {channels_}});
    return spec;
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Convolution{.input = call.inputs[0],
                               .weight = call.parameters[0],
                               .bias = bias_ ? call.parameters[1] : ops::Operand(),
                               .output = output,
                               .window = window_});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    sink.emit(ops::ConvolutionWeightGradient{
        .input = call.inputs[0],
        .output_gradient = call.output_gradient,
        .weight_gradient = call.parameter_gradients[0],
        .bias_gradient = bias_ ? call.parameter_gradients[1] : ops::Operand(),
        .window = window_,
        .write = call.write});
    if (!call.needs_input_gradients) return {};
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::ConvolutionInputGradient{.output_gradient = call.output_gradient,
                                            .weight = call.parameters[0],
                                            .input_gradient = gradient,
                                            .window = window_});
    return {gradient};
  }

 private:
  std::int64_t channels_;
  bool bias_;
  ops::Window window_;
};

class MaxPool final : public Layer {
 public:
  explicit MaxPool(const PoolOptions& options) : window_(window_of(options)) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    return {.output = slide(window_, only_input(inputs)),
            .kind = "max-pool",
            .attributes = attributes_of(window_)};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::MaxPool{.input = call.inputs[0], .output = output, .window = window_});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::MaxPoolGradient{.input = call.inputs[0],
                                   .output = call.output,
                                   .output_gradient = call.output_gradient,
                                   .input_gradient = gradient,
                                   .window = window_});
    return {gradient};
  }

 private:
  ops::Window window_;
};

class AveragePool final : public Layer {
 public:
  /// If there is no window, the layer averages over the whole image.
  explicit AveragePool(std::optional<ops::Window> window) : window_(window) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    if (window_)
      return {.output = slide(*window_, input),
              .kind = "average-pool",
              .attributes = attributes_of(*window_)};
    if (input.size() != 2) require_image(input);
    return {.output = {input.back()}, .kind = "average-pool"};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::AveragePool{as_image(call.inputs[0]), as_image(output), window_for(call)});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::AveragePoolGradient{as_image(call.output_gradient), as_image(gradient),
                                       window_for(call)});
    return {gradient};
  }

 private:
  ops::AverageWindow window_for(const LayerCall& call) const {
    const Shape image = as_image(call.inputs[0]).shape;
    return {window_.value_or(ops::Window{image[1]}), window_.value_or(ops::Window{image[2]})};
  }

  /// A sequence is an image of one column, and a mean is one of one pixel.
  static ops::Operand as_image(ops::Operand tensor) {
    tensor.shape.insert(tensor.shape.end() - 1, 4 - tensor.shape.size(), 1);
    return tensor;
  }

  std::optional<ops::Window> window_;
};

class Flatten final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    return {.output = {element_count(only_input(inputs))}, .kind = "flatten"};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& input = call.inputs[0];
    return transposed(input, pixels(input), sink).reshaped(call.output_shape);
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& input = call.inputs[0];
    const std::int64_t channels = input.row_elements() / pixels(input);
    return {transposed(call.output_gradient, channels, sink).reshaped(input.shape)};
  }

 private:
  static std::int64_t pixels(const ops::Operand& input) {
    return input.shape.size() == 4 ? input.shape[1] * input.shape[2] : 1;
  }

  /// Transposes each sample of `tensor`, read as a matrix of `height` rows.
  static ops::Operand transposed(const ops::Operand& tensor, std::int64_t height, OpSink& sink) {
    const std::int64_t width = tensor.row_elements() / height;
    if (height == 1 || width == 1) return tensor;
    ops::Operand output = sink.temporary({tensor.rows(), width, height});
    sink.emit(
        ops::Transpose{.input = tensor.reshaped({tensor.rows(), height, width}), .output = output});
    return output;
  }
};

class Reshape final : public Layer {
 public:
  explicit Reshape(Shape shape) : shape_(std::move(shape)) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    Shape output = shape_;
    const auto open = std::find(output.begin(), output.end(), -1);
    if (open != output.end()) *open = 1;
    std::int64_t left = element_count(input);
    for (const std::int64_t extent : output)
      left = extent > 0 && left % extent == 0 ? left / extent : 0;
    if (open != output.end()) *open = std::exchange(left, left > 0 ? 1 : 0);
    require(left == 1 && !output.empty(),
            fmt::format("cannot reshape {} to {}", shape_text(input), shape_text(shape_)));
    return {.output = output, .kind = "reshape"};
  }

  ops::Operand forward(const LayerCall& call, OpSink& /*sink*/) const override {
    return call.inputs[0].reshaped(call.output_shape);
  }

  ops::Operands backward(const LayerCall& call, OpSink& /*sink*/) const override {
    return {call.output_gradient.reshaped(call.inputs[0].shape)};
  }

 private:
  Shape shape_;
};

}  // namespace

LayerPointer convolution(const ConvolutionOptions& options) {
  return std::make_shared<Convolution>(options);
}
LayerPointer max_pool(const PoolOptions& options) { return std::make_shared<MaxPool>(options); }
LayerPointer average_pool(const PoolOptions& options) {
  return std::make_shared<AveragePool>(window_of(options));
}
LayerPointer global_average_pool() { return std::make_shared<AveragePool>(std::nullopt); }
LayerPointer flatten() { return std::make_shared<Flatten>(); }
LayerPointer reshape(Shape shape) { return std::make_shared<Reshape>(std::move(shape)); }

}  // namespace halay::layers
