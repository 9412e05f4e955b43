#include "core/graph/layers.h"
#include "core/graph/layers/checks.h"

namespace halay::layers {
namespace {

/// output = input x weight^T + bias, with the weight as outputs x inputs.
class Dense final : public Layer {
 public:
  explicit Dense(std::int64_t outputs) : outputs_(outputs) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    require(outputs_ >= 1, "needs at least 1 output");
    require(input.size() == 1,
            fmt::format("takes one axis, not {}: flatten it first", shape_text(input)));
    return {.output = {outputs_},
            .parameters = {{.name = "weight",
                            .shape = {outputs_, input[0]},
                            .initial_bound = glorot_bound(input[0], outputs_)},
                           {.name = "bias", .shape = {outputs_}}}};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::MatrixProduct{.left = call.inputs[0],
                                 .right = call.parameters[0],
                                 .bias = call.parameters[1],
                                 .product = output,
                                 .transpose_right = true});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    // Parameters first, so that their bucket travels while the input's gradient is computed.
    sink.emit(ops::MatrixProduct{.left = call.output_gradient,
                                 .right = call.inputs[0],
                                 .product = call.parameter_gradients[0],
                                 .transpose_left = true,
                                 .write = call.write});
    sink.emit(ops::SumRows{
        .input = call.output_gradient, .sum = call.parameter_gradients[1], .write = call.write});
    if (!call.needs_input_gradients) return {};
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::MatrixProduct{
        .left = call.output_gradient, .right = call.parameters[0], .product = gradient});
    return {gradient};
  }

 private:
  std::int64_t outputs_;
};

}  // namespace

LayerPointer dense(std::int64_t outputs) { return std::make_shared<Dense>(outputs); }

}  // namespace halay::layers
