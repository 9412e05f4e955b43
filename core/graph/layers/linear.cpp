#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

namespace halay::layers {
namespace {

/// Computes input x weight^T + bias over the last axis. The weight is outputs x inputs, unless it
/// is stored transposed.
class Dense final : public Layer {
 public:
  explicit Dense(const DenseOptions& options) : options_(options), outputs_(options.outputs) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    require(outputs_ >= 1, "needs at least 1 output");
    require(!input.empty(), "takes an input with an axis");
    Shape output = input;
    output.back() = outputs_;
    const ParameterSpec weight{.name = "weight",
                               .shape = options_.transposed ? Shape{input.back(), outputs_}
                                                            : Shape{outputs_, input.back()},
                               .initial_bound = glorot_bound(input.back(), outputs_),
                               .divisible = !options_.transposed,
                               .initial_deviation = static_cast<float>(options_.initial_deviation)};
    LayerSpec spec{.output = output,
                   .parameters = {weight},
                   .kind = "dense",
                   .decodes = input.size() > 1,
                   .attributes = attributes_of({{"transposed", options_.transposed}})};
    if (options_.bias)
      spec.parameters.push_back({.name = "bias", .shape = {outputs_}, .divisible = true});
    return spec;
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    if (call.parts == 1) {
      multiply(call, as_matrix(output), sink);
      return output;
    }
    const ops::Operand all =
        sink.temporary({call.parts, as_matrix(output).rows() * divide_up(outputs_, call.parts)});
    const auto columns_of = [&](std::int64_t part) {
      return sink.slice(all, {part, part + 1}).reshaped(shape_of_part(call, part));
    };
    multiply(call, columns_of(call.part), sink);
    sink.gather_parts(all);
    for (std::int64_t part = 0; part < call.parts; ++part)
      sink.emit(reversed(take_columns(output, call, part, columns_of(part))));
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand above = as_matrix(call.output_gradient);
    if (call.parts > 1) {
      above = sink.temporary(shape_of_part(call, call.part));
      sink.emit(take_columns(call.output_gradient, call, call.part, above));
    }
    const ops::Operand gradient = linear_backward(
        as_matrix(call.inputs[0]), call.parameters[0], above, call.parameter_gradients[0],
        optional_operand(call.parameter_gradients, 1), call, sink, options_.transposed);
    if (call.parts > 1 && gradient.present()) sink.sum_over_parts(gradient);
    return {gradient.reshaped(call.inputs[0].shape)};
  }

 private:
  void multiply(const LayerCall& call, const ops::Operand& product, OpSink& sink) const {
    sink.emit(ops::MatrixProduct{.left = as_matrix(call.inputs[0]),
                                 .right = call.parameters[0],
                                 .bias = optional_operand(call.parameters, 1),
                                 .product = product,
                                 .transpose_right = !options_.transposed});
  }

  Shape shape_of_part(const LayerCall& call, std::int64_t part) const {
    return {element_count(call.output_shape) / outputs_,
            share_of(outputs_, call.parts, part).size()};
  }

  ops::CopyRows take_columns(const ops::Operand& whole, const LayerCall& call, std::int64_t part,
                             const ops::Operand& columns) const {
    return {.input = whole,
            .output = columns,
            .samples = columns.rows(),
            .width = columns.channels(),
            .from = {share_of(outputs_, call.parts, part).begin, outputs_},
            .to = {0, columns.channels()}};
  }

  DenseOptions options_;
  std::int64_t outputs_;
};

class Embedding final : public Layer {
 public:
  Embedding(std::int64_t words, std::int64_t width, double deviation)
      : words_(words), width_(width), deviation_(static_cast<float>(deviation)) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& ids = only_input(inputs);

    require(words_ >= 1 && words_ <= 1 << 24 && width_ >= 1,
            "needs 1 to 2^24 words, and a width of at least 1");
    Shape output = ids;
    output.push_back(width_);
    return {.output = output,
            .parameters = {{.name = "weight",
                            .shape = {words_, width_},
                            .initial_bound = std::sqrt(3.0F),
                            .initial_deviation = deviation_}},
            .kind = "embedding",
            .decodes = true};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    require(!call.needs_input_gradients, "an embedding's ids cannot come from a trained layer");
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Embed{.ids = call.inputs[0], .table = call.parameters[0], .output = output});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    sink.emit(ops::EmbedGradient{.ids = call.inputs[0],
                                 .output_gradient = call.output_gradient,
                                 .table_gradient = call.parameter_gradients[0],
                                 .write = call.write});
    return {};
  }

 private:
  std::int64_t words_;
  std::int64_t width_;
  float deviation_;
};

}  // namespace

ops::Operand linear_backward(const ops::Operand& input, const ops::Operand& weight,
                             const ops::Operand& above, const ops::Operand& weight_gradient,
                             const ops::Operand& bias_gradient, const LayerCall& call, OpSink& sink,
                             bool transposed) {
  // The parameters' gradients come first, so that their bucket travels while the input's gradient
  // is computed.
  sink.emit(ops::MatrixProduct{.left = transposed ? input : above,
                               .right = transposed ? above : input,
                               .product = weight_gradient,
                               .transpose_left = true,
                               .write = call.write});
  if (bias_gradient.present())
    sink.emit(ops::SumRows{.input = above, .sum = bias_gradient, .write = call.write});
  if (!call.needs_input_gradients) return {};
  ops::Operand gradient = sink.temporary(input.shape);
  sink.emit(ops::MatrixProduct{
      .left = above, .right = weight, .product = gradient, .transpose_right = transposed});
  return gradient;
}

LayerPointer embedding(std::int64_t words, std::int64_t width, double initial_deviation) {
  return std::make_shared<Embedding>(words, width, initial_deviation);
}

LayerPointer dense(const DenseOptions& options) { return std::make_shared<Dense>(options); }
LayerPointer dense(std::int64_t outputs) { return dense(DenseOptions{.outputs = outputs}); }

}  // namespace halay::layers
