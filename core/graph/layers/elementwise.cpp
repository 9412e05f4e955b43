#include <array>

#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"
#include "halay/graph/transformer_layers.h"

namespace halay::layers {
namespace {

class Relu final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    return {.output = only_input(inputs), .kind = "relu", .decodes = true};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Relu{.input = call.inputs[0], .output = output});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.output_shape);
    sink.emit(ops::ReluGradient{.output = call.output,
                                .output_gradient = call.output_gradient,
                                .input_gradient = gradient});
    return {gradient};
  }
};

class Activation final : public Layer {
 public:
  explicit Activation(ActivationFunction function) : function_(function) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require(inputs.size() == 1 || inputs.size() == 2,
            fmt::format("takes 1 or 2 inputs, not {}", inputs.size()));
    require(inputs.front() == inputs.back(),
            fmt::format("cannot multiply {} by {}", shape_text(inputs.front()),
                        shape_text(inputs.back())));
    constexpr std::array kKinds{"gelu", "gelu", "silu", "sigmoid", "tanh"};
    return {
        .output = inputs[0],
        .kind = kKinds.at(static_cast<std::size_t>(function_)),
        .decodes = true,
        .recomputes = true,
        .attributes = attributes_of({{"approximate", function_ == ActivationFunction::kGeluTanh}})};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Activation{.function = function_,
                              .input = call.inputs[0],
                              .factor = optional_operand(call.inputs, 1),
                              .output = output});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    ops::Operands gradients;
    for (const ops::Operand& input : call.inputs) gradients.push_back(sink.temporary(input.shape));
    sink.emit(ops::ActivationGradient{.function = function_,
                                      .input = call.inputs[0],
                                      .factor = optional_operand(call.inputs, 1),
                                      .output_gradient = call.output_gradient,
                                      .input_gradient = gradients[0],
                                      .factor_gradient = optional_operand(gradients, 1)});
    return gradients;
  }

 private:
  ActivationFunction function_;
};

class Dropout final : public Layer {
 public:
  explicit Dropout(double rate) : rate_(static_cast<float>(rate)) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require_rate(rate_);
    return {.output = only_input(inputs), .kind = "dropout", .decodes = true};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    return masked(call.inputs[0], call, sink);
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    return {masked(call.output_gradient, call, sink)};
  }

 private:
  ops::Operand masked(const ops::Operand& tensor, const LayerCall& call, OpSink& sink) const {
    if (!call.dropout || rate_ == 0) return tensor;
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::Dropout{
        .input = tensor, .output = output, .rate = rate_, .stream = call.random_stream});
    return output;
  }

  float rate_;
};

class Add final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require(inputs.size() == 2, fmt::format("takes 2 inputs, not {}", inputs.size()));
    require(inputs[0] == inputs[1],
            fmt::format("cannot add {} and {}", shape_text(inputs[0]), shape_text(inputs[1])));
    return {.output = inputs[0], .kind = "add", .decodes = true};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand sum = sink.temporary(call.output_shape);
    sink.emit(ops::Add{.left = call.inputs[0], .right = call.inputs[1], .sum = sum});
    return sum;
  }

  ops::Operands backward(const LayerCall& call, OpSink& /*sink*/) const override {
    return {call.output_gradient, call.output_gradient};
  }
};

class Concatenate final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require(inputs.size() >= 2, "takes 2 inputs or more");
    Shape output = inputs[0];
    output.back() = 0;
    for (const Shape& input : inputs) {
      require(std::equal(input.begin(), input.end() - 1, output.begin(), output.end() - 1),
              fmt::format("cannot join {} and {}", shape_text(inputs[0]), shape_text(input)));
      output.back() += input.back();
    }
    return {.output = output, .kind = "concatenate", .decodes = output.size() > 1};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand whole = sink.temporary(call.output_shape);
    for (ops::CopyRows& copy : copies_into(whole, call.inputs)) sink.emit(std::move(copy));
    return whole;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    ops::Operands parts;
    for (const ops::Operand& input : call.inputs) parts.push_back(sink.temporary(input.shape));
    for (ops::CopyRows& copy : copies_into(call.output_gradient, parts))
      sink.emit(reversed(std::move(copy)));
    return parts;
  }

 private:
  static std::vector<ops::CopyRows> copies_into(const ops::Operand& whole,
                                                const ops::Operands& parts) {
    std::vector<ops::CopyRows> copies;
    std::int64_t offset = 0;
    for (const ops::Operand& part : parts) {
      copies.push_back({.input = part,
                        .output = whole,
                        .samples = part.elements() / part.channels(),
                        .width = part.channels(),
                        .from = {0, part.channels()},
                        .to = {offset, whole.channels()}});
      offset += part.channels();
    }
    return copies;
  }
};

}  // namespace

LayerPointer relu() { return std::make_shared<Relu>(); }
LayerPointer activation(ActivationFunction function) {
  return std::make_shared<Activation>(function);
}
LayerPointer sigmoid() { return activation(ActivationFunction::kSigmoid); }
LayerPointer tanh() { return activation(ActivationFunction::kTanh); }
LayerPointer dropout(double rate) { return std::make_shared<Dropout>(rate); }
LayerPointer concatenate() { return std::make_shared<Concatenate>(); }
LayerPointer add() { return std::make_shared<Add>(); }

}  // namespace halay::layers
