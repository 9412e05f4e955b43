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
  return std::nullopt;
}

}  // namespace

std::optional<Fusion> fuse(const Op& first, const Op& second) {
  if (std::holds_alternative<Convolution>(first) && std::holds_alternative<Relu>(second)) {
    auto op = std::get<Convolution>(first);
    const auto& relu = std::get<Relu>(second);
    op.relu = true;
    if (std::exchange(op.output.slot, relu.output.slot) == relu.input.slot)
      return Fusion{op, relu.input, relu.output};
  }
  if (std::holds_alternative<ConvolutionInputGradient>(first) &&
      std::holds_alternative<ReluGradient>(second)) {
    auto op = std::get<ConvolutionInputGradient>(first);
    const auto& relu = std::get<ReluGradient>(second);
    const bool plain = !std::exchange(op.gate, relu.output).present();
    if (plain && std::exchange(op.input_gradient.slot, relu.input_gradient.slot) ==
                     relu.output_gradient.slot)
      return Fusion{op, relu.output_gradient, relu.input_gradient};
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
