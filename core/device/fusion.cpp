#include "core/device/fusion.h"

#include <utility>

namespace halay::ops {
namespace {

std::optional<Op> second_of(const Op& op) {
  if (const auto* forward = std::get_if<Convolution>(&op); forward != nullptr && forward->relu)
    return Relu{forward->output, forward->output};
  if (const auto* backward = std::get_if<ConvolutionInputGradient>(&op);
      backward != nullptr && backward->gate.present()) {
    return ReluGradient{backward->gate, backward->input_gradient, backward->input_gradient};
  }
  const auto* matrix = std::get_if<MatrixProduct>(&op);
  if (matrix != nullptr && matrix->relu) return Relu{matrix->product, matrix->product};
  if (matrix != nullptr && matrix->gelu.present())
    return Activation{ActivationFunction::kGeluTanh, matrix->product, {}, matrix->gelu};
  return std::nullopt;
}

bool is_same(const Operand& left, const Operand& right) {
  return left.slot == right.slot && left.elements() == right.elements();
}

/// Makes the op's `output` the second op's `result`, if the second op reads that output as `input`.
template <class First>
std::optional<Fusion> redirected(First op, Operand First::*output, const Operand& input,
                                 const Operand& result) {
  if (!is_same(op.*output, input)) return std::nullopt;
  (op.*output).slot = result.slot;
  return Fusion{op, input, result};
}

template <class First>
std::optional<Fusion> with_relu(First op, Operand First::*output, const Relu& relu) {
  op.relu = true;
  return redirected(op, output, relu.input, relu.output);
}

bool takes_activation(const MatrixProduct& op) {
  return op.write == Write::kReplace && !op.relu && !op.gelu.present();
}

std::optional<Fusion> fused(const Convolution& op, const Relu& relu) {
  return with_relu(op, &Convolution::output, relu);
}

std::optional<Fusion> fused(ConvolutionInputGradient op, const ReluGradient& relu) {
  if (relu.addend.present() || std::exchange(op.gate, relu.output).present()) return std::nullopt;
  return redirected(op, &ConvolutionInputGradient::input_gradient, relu.output_gradient,
                    relu.input_gradient);
}

std::optional<Fusion> fused(const MatrixProduct& op, const Relu& relu) {
  return takes_activation(op) ? with_relu(op, &MatrixProduct::product, relu) : std::nullopt;
}

std::optional<Fusion> fused(MatrixProduct op, const Activation& activation) {
  if (!takes_activation(op) || activation.function != ActivationFunction::kGeluTanh ||
      activation.factor.present() || !is_same(op.product, activation.input))
    return std::nullopt;
  op.gelu = activation.output.reshaped(op.product.shape);
  return Fusion{op, {}, activation.output};
}

std::optional<Fusion> fused(const BatchNorm& op, const Relu& relu) {
  return with_relu(op, &BatchNorm::output, relu);
}

std::optional<Fusion> fused(BatchNorm op, Add add) {
  if (op.relu || op.addend.present() || add.left.slot == add.right.slot) return std::nullopt;
  if (add.right.slot == op.output.slot) std::swap(add.left, add.right);
  op.addend = add.right.reshaped(op.output.shape);
  return redirected(op, &BatchNorm::output, add.left, add.sum);
}

/// The input of a ResNet's block gets gradients from both branches.
std::optional<Fusion> fused(const Add& add, ReluGradient relu) {
  if (relu.addend.present() || !is_same(add.sum, relu.output_gradient)) return std::nullopt;
  relu.output_gradient = add.left.reshaped(relu.output.shape);
  relu.addend = add.right.reshaped(relu.output.shape);
  return Fusion{relu, add.sum, relu.input_gradient};
}

template <class First, class Second>
std::optional<Fusion> fused_with(const Op& first, const Op& second) {
  if (!std::holds_alternative<First>(first) || !std::holds_alternative<Second>(second))
    return std::nullopt;
  return fused(std::get<First>(first), std::get<Second>(second));
}

}  // namespace

std::optional<Fusion> fuse(const Op& first, const Op& second) {
  for (const auto rule :
       {fused_with<Convolution, Relu>, fused_with<ConvolutionInputGradient, ReluGradient>,
        fused_with<MatrixProduct, Relu>, fused_with<MatrixProduct, Activation>,
        fused_with<BatchNorm, Relu>, fused_with<BatchNorm, Add>, fused_with<Add, ReluGradient>}) {
    if (std::optional<Fusion> fusion = rule(first, second)) return fusion;
  }
  return std::nullopt;
}

Kernel with_second_op(const Op& op, Kernel plain, const std::function<Kernel(const Op&)>& compile) {
  const std::optional<Op> second = second_of(op);
  if (!second) return plain;
  return [plain = std::move(plain), rest = compile(*second)](const Frame& frame) {
    plain(frame);
    rest(frame);
  };
}

}  // namespace halay::ops
