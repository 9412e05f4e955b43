#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

// These layers make an image larger.
namespace halay::layers {
namespace {

class Upsample final : public Layer {
 public:
  Upsample(std::int64_t factor, bool bilinear) : factor_(factor), bilinear_(bilinear) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& image = only_input(inputs);
    require_image(image);
    require(factor_ >= 1 && factor_ <= 1024, "the factor must be from 1 to 1024");
    return {.output = {image[0] * factor_, image[1] * factor_, image[2]},
            .kind = "upsample",
            .attributes = attributes_of({{"factor", factor_}, {"bilinear", bilinear_}})};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Upsample{call.inputs[0], output, bilinear_});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::UpsampleGradient{call.output_gradient, gradient, bilinear_});
    return {gradient};
  }

 private:
  std::int64_t factor_;
  bool bilinear_;
};

/// The forward pass is a convolution's input gradient, and the input gradient is a convolution.
class TransposedConvolution final : public Layer {
 public:
  explicit TransposedConvolution(const TransposedConvolutionOptions& options)
      : options_(options), window_{options.size, options.stride, options.padding} {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& image = only_input(inputs);
    const auto& [channels, size, stride, padding, output_padding, bias] = options_;
    require_image(image);
    require(channels >= 1, "needs at least 1 output channel");
    require_valid(window_);
    require(output_padding >= 0 && output_padding < stride,
            "the output padding must be at least 0 and less than the stride");
    const std::int64_t margin = size - 2 * padding + output_padding;
    LayerSpec spec{
        .output = {(image[0] - 1) * stride + margin, (image[1] - 1) * stride + margin, channels},
        .kind = "transposed",
        .attributes = attributes_of(window_)};
    require(std::min(spec.output[0], spec.output[1]) >= 1,
            fmt::format("its padding leaves nothing of {}", shape_text(image)));
    spec.attributes.merge(attributes_of({{"output-padding", output_padding}}));
    spec.parameters.push_back(
        {.name = "weight",
         .shape = {image[2], channels, size, size},
         .initial_bound = glorot_bound(image[2] * size * size, channels * size * size),
         .channels_last = true});
    if (bias) spec.parameters.push_back({.name = "bias", .shape = {channels}});
    return spec;
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::ConvolutionInputGradient{.output_gradient = call.inputs[0],
                                            .weight = call.parameters[0],
                                            .input_gradient = output,
                                            .window = window_});
    if (!options_.bias) return output;
    sink.emit(ops::CopyRows{.input = call.parameters[1],
                            .output = output,
                            .samples = output.elements() / output.channels(),
                            .width = output.channels(),
                            .to = {0, output.channels()},
                            .write = ops::Write::kAdd});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& above = call.output_gradient;
    sink.emit(ops::ConvolutionWeightGradient{.input = above,
                                             .output_gradient = call.inputs[0],
                                             .weight_gradient = call.parameter_gradients[0],
                                             .window = window_,
                                             .write = call.write});
    if (options_.bias)
      sink.emit(ops::SumRows{as_matrix(above), call.parameter_gradients[1], call.write});
    if (!call.needs_input_gradients) return {};
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::Convolution{
        .input = above, .weight = call.parameters[0], .output = gradient, .window = window_});
    return {gradient};
  }

 private:
  TransposedConvolutionOptions options_;
  ops::Window window_;
};

}  // namespace

LayerPointer upsample(std::int64_t factor, bool bilinear) {
  return std::make_shared<Upsample>(factor, bilinear);
}

LayerPointer transposed_convolution(const TransposedConvolutionOptions& options) {
  return std::make_shared<TransposedConvolution>(options);
}

}  // namespace halay::layers
