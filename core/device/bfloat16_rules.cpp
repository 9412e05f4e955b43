#include "core/device/bfloat16_rules.h"

namespace halay::ops {
namespace {

template <class SomeOp, class... Ops>
concept OneOf = (std::same_as<SomeOp, Ops> || ...);

template <class SomeOp>
auto* flag_of(SomeOp& op) {
  if constexpr (requires { op.inputs.bf16; }) {
    return &op.inputs.bf16;
  } else if constexpr (requires { op.bf16; }) {
    return &op.bf16;
  } else {
    return static_cast<bool*>(nullptr);
  }
}

template <class Select>
OperandFields select(Op& op, const Select& from) {
  OperandFields fields = std::visit(from, op);
  std::erase_if(fields, [](const Operand* operand) { return !operand->present(); });
  return fields;
}

template <class SomeOp>
OperandFields factors(SomeOp& op) {
  if constexpr (OneOf<SomeOp, Convolution>) return {&op.input, &op.weight};
  if constexpr (OneOf<SomeOp, ConvolutionInputGradient>) return {&op.output_gradient, &op.weight};
  if constexpr (OneOf<SomeOp, ConvolutionWeightGradient>) return {&op.input, &op.output_gradient};
  if constexpr (OneOf<SomeOp, MatrixProduct>) return {&op.left, &op.right};
  return {};
}

/// Statistics, parameters, their gradients and a layer norm's input stay float32. The last of these
/// keeps a transformer's residual stream in float32.
template <class SomeOp>
OperandFields others(SomeOp& op) {
  if constexpr (OneOf<SomeOp, MaxPool, MaxPoolGradient, AveragePool, AveragePoolGradient, Upsample,
                      UpsampleGradient, Transpose, Activation, ActivationGradient, Rotary, Add,
                      Relu, ReluGradient, Dropout>)
    return op.operands();
  if constexpr (OneOf<SomeOp, Convolution, LayerNorm>) return {&op.output};
  if constexpr (OneOf<SomeOp, ConvolutionInputGradient>) return {&op.input_gradient, &op.gate};
  if constexpr (OneOf<SomeOp, MatrixProduct>) {
    if (op.write == Write::kReplace) return {&op.product, &op.gelu};
  }
  if constexpr (OneOf<SomeOp, ChannelSums>) return {&op.left, &op.right};
  if constexpr (OneOf<SomeOp, BatchNorm>) return {&op.input, &op.addend, &op.output};
  if constexpr (OneOf<SomeOp, BatchNormGradient>)
    return {&op.input, &op.output_gradient, &op.input_gradient};
  if constexpr (OneOf<SomeOp, BatchNormInference>) return {&op.input, &op.output};
  if constexpr (OneOf<SomeOp, SumRows>) return {&op.input};
  if constexpr (OneOf<SomeOp, LayerNormGradient>) return {&op.output_gradient};
  if constexpr (OneOf<SomeOp, SoftmaxCrossEntropy>) return {&op.logits, &op.logits_gradient};
  if constexpr (OneOf<SomeOp, Attention, AttentionGradient>) {
    OperandFields fields = op.operands();
    std::erase(fields, &op.inputs.mask);
    std::erase(fields, &op.log_sum_exp);
    return fields;
  }
  return {};
}

}  // namespace

void set_bfloat16(Op& op, bool on) {
  if (bool* flag = std::visit([](auto& specific) { return flag_of(specific); }, op)) *flag = on;
}

bool multiplies_in_bfloat16(const Op& op) {
  const bool* flag =
      std::visit([](const auto& specific) -> const bool* { return flag_of(specific); }, op);
  return flag != nullptr && *flag;
}

OperandFields bfloat16_factors(Op& op) {
  if (!multiplies_in_bfloat16(op)) return {};
  return select(op, [](auto& specific) { return factors(specific); });
}

OperandFields rounded_inputs(Op& op) {
  if (!multiplies_in_bfloat16(op)) return {};
  if (auto* forward = std::get_if<Attention>(&op))
    return {&forward->inputs.query, &forward->inputs.key, &forward->inputs.value};
  if (auto* backward = std::get_if<AttentionGradient>(&op)) {
    return {&backward->inputs.query, &backward->inputs.key, &backward->inputs.value,
            &backward->output_gradient};
  }
  return bfloat16_factors(op);
}

OperandFields may_be_bfloat16(Op& op) {
  return select(op, [](auto& specific) {
    if (const bool* flag = flag_of(specific); flag != nullptr && !*flag) return OperandFields();
    OperandFields fields = factors(specific);
    for (Operand* other : others(specific)) fields.push_back(other);
    return fields;
  });
}

OperandFields may_be_strided(Op& op) {
  return select(op, []<class SomeOp>(SomeOp& specific) -> OperandFields {
    if constexpr (OneOf<SomeOp, MatrixProduct>) {
      if (specific.relu || specific.gelu.present()) return {&specific.left, &specific.right};
      return {&specific.left, &specific.right, &specific.product};
    }
    if constexpr (OneOf<SomeOp, SumRows, SoftmaxCrossEntropy>) return others(specific);
    return {};
  });
}

}  // namespace halay::ops
