#include "core/graph/layers/common.h"
#include "halay/graph/transformer_layers.h"

namespace halay::layers {
namespace {

/// Without `centres`, this is RMS norm, which also has no bias.
class LayerNorm final : public Layer {
 public:
  LayerNorm(double epsilon, bool centres) : epsilon_(epsilon), centres_(centres) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    require(!input.empty(), "takes an input with an axis");
    require(epsilon_ > 0, "epsilon must be above 0");
    const std::int64_t width = input.back();
    LayerSpec spec{.output = input,
                   .parameters = {{.name = "weight", .shape = {width}, .ones = {0, width}}},
                   .kind = centres_ ? "layer-norm" : "rms-norm",
                   .decodes = input.size() > 1,
                   .recomputes = true,
                   .attributes = attributes_of<double>({{"epsilon", epsilon_}})};
    if (centres_) spec.parameters.push_back({.name = "bias", .shape = {width}});
    return spec;
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    const Shape rows{call.inputs[0].elements() / call.inputs[0].channels()};
    call.saved = {centres_ ? sink.temporary(rows) : ops::Operand(), sink.temporary(rows)};
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::LayerNorm{.input = call.inputs[0],
                             .scale = call.parameters[0],
                             .shift = optional_operand(call.parameters, 1),
                             .output = output,
                             .mean = call.saved[0],
                             .inverse_deviation = call.saved[1],
                             .epsilon = epsilon_});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.output_shape);
    sink.emit(
        ops::LayerNormGradient{.input = call.inputs[0],
                               .scale = call.parameters[0],
                               .mean = call.saved[0],
                               .inverse_deviation = call.saved[1],
                               .output_gradient = call.output_gradient,
                               .input_gradient = gradient,
                               .scale_gradient = call.parameter_gradients[0],
                               .shift_gradient = optional_operand(call.parameter_gradients, 1),
                               .write = call.write});
    return {gradient};
  }

 private:
  double epsilon_;
  bool centres_;
};

}  // namespace

LayerPointer layer_norm(double epsilon) { return std::make_shared<LayerNorm>(epsilon, true); }
LayerPointer rms_norm(double epsilon) { return std::make_shared<LayerNorm>(epsilon, false); }

}  // namespace halay::layers
