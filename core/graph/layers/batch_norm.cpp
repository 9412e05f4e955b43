#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

namespace halay::layers {
namespace {

constexpr double kEpsilon = 1e-5;

class BatchNorm final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    const Shape channels{input.back()};
    const Range all{0, input.back()};
    return {
        .output = input,
        .parameters = {{.name = "weight", .shape = channels, .ones = all},
                       {.name = "bias", .shape = channels},
                       {.name = "running_mean", .shape = channels, .statistic = true},
                       {.name = "running_var", .shape = channels, .ones = all, .statistic = true}},
        .kind = "batch-norm",
        .attributes = attributes_of<double>({{"epsilon", kEpsilon}})};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& input = call.inputs[0];
    const ops::Operands& own = call.parameters;
    ops::Operand output = sink.temporary(call.output_shape);
    if (!call.training || call.frozen_statistics) {
      sink.emit(ops::BatchNormInference{input, own[0], own[1], own[2], own[3], output, kEpsilon});
      return output;
    }
    const ops::Operand sums = sums_over_ranks(input, call, sink);
    const ops::Operand mean = sink.temporary(own[0].shape);
    const ops::Operand inverse_deviation = sink.temporary(own[0].shape);
    sink.emit(
        ops::BatchNorm{input, own[0], own[1], sums, output, mean, inverse_deviation, kEpsilon});
    call.saved = {mean, inverse_deviation};
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    if (call.frozen_statistics) return backward_by_running_statistics(call, sink);
    const ops::Operand& input = call.inputs[0];
    const ops::Operands& gradients = call.parameter_gradients;
    const ops::Operand sums = sums_over_ranks(call.output_gradient, call, sink);
    const ops::Operand gradient = sink.temporary(input.shape);
    sink.emit(ops::BatchNormGradient{.input = input,
                                     .scale = call.parameters[0],
                                     .mean = call.saved[0],
                                     .inverse_deviation = call.saved[1],
                                     .output_gradient = call.output_gradient,
                                     .sums = sums,
                                     .input_gradient = gradient,
                                     .scale_gradient = gradients[0],
                                     .shift_gradient = gradients[1],
                                     .epsilon = kEpsilon,
                                     .write = call.write});
    sink.emit(ops::BatchNormShare{.mean = call.saved[0],
                                  .inverse_deviation = call.saved[1],
                                  .sums = sums,
                                  .mean_share = gradients[2],
                                  .variance_share = gradients[3],
                                  .rows = input.rows(),
                                  .count = input.elements() / input.channels(),
                                  .epsilon = kEpsilon,
                                  .write = call.write});
    return {gradient};
  }

 private:
  /// With fixed statistics the layer is linear, so its inference op also gives its gradients.
  static ops::Operands backward_by_running_statistics(const LayerCall& call, OpSink& sink) {
    const ops::Operands& own = call.parameters;
    const ops::Operand& above = call.output_gradient;
    const auto constant = [&](float value) {
      ops::Operand values = sink.temporary(own[0].shape);
      sink.emit(ops::Fill{values, value});
      return values;
    };
    const ops::Operand zeros = constant(0);
    if (!call.frozen) {
      const ops::Operand products = sink.temporary(above.shape);
      sink.emit(ops::BatchNormInference{call.inputs[0], constant(1), zeros, own[2], own[3],
                                        products, kEpsilon});
      sink.emit(ops::Arithmetic{ops::Arithmetic::Function::kMultiply, products, above, products});
      sink.emit(ops::SumRows{as_matrix(products), call.parameter_gradients[0], call.write});
      sink.emit(ops::SumRows{as_matrix(above), call.parameter_gradients[1], call.write});
    }
    if (!call.needs_input_gradients) return {};
    const ops::Operand gradient = sink.temporary(above.shape);
    sink.emit(ops::BatchNormInference{above, own[0], zeros, zeros, own[3], gradient, kEpsilon});
    return {gradient};
  }

  /// Returns the channels' sums over all ranks, or no operand if batch norm is not synchronised.
  static ops::Operand sums_over_ranks(const ops::Operand& left, const LayerCall& call,
                                      OpSink& sink) {
    if (!call.sync_batch_norm) return {};
    ops::Operand sums = sink.temporary({2 * left.channels() + 1}, DataType::kFloat64);
    sink.emit(ops::ChannelSums{left, call.inputs[0], sums});
    sink.sum_over_ranks(sums);
    return sums;
  }
};

}  // namespace

LayerPointer batch_norm() { return std::make_shared<BatchNorm>(); }

}  // namespace halay::layers
