#include "core/device/operand_checks.h"

#include <map>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::ops {
namespace {

/// Returns the types of an op's operands that need not be float32, by their slots.
template <class SomeOp>
std::map<int, DataType> special_types(const SomeOp& op) {
  std::map<int, DataType> types;
  if constexpr (requires { op.sums; }) types[op.sums.slot] = DataType::kFloat64;
  if constexpr (requires { op.totals; }) types[op.totals.slot] = DataType::kFloat64;
  if constexpr (requires { op.first; }) types[op.first.slot] = DataType::kFloat64;
  if constexpr (requires { op.ids; }) {
    if (op.ids.type == DataType::kInt32) types[op.ids.slot] = DataType::kInt32;
  }
  if constexpr (requires { op.labels; }) types[op.labels.slot] = DataType::kInt32;
  if constexpr (std::is_same_v<SomeOp, Cast>) {
    for (const DataType type : {DataType::kUint8, DataType::kInt32, DataType::kInt64}) {
      if (op.input.type == type) types[op.input.slot] = type;
    }
    if (op.output.type == DataType::kInt32) types[op.output.slot] = DataType::kInt32;
  }
  return types;
}

/// Returns the operands that must have equally many elements.
Operands equally_large(const Op& op) {
  if (const auto* squared = std::get_if<SquaredError>(&op))
    return {squared->outputs, squared->targets, squared->outputs_gradient};
  if (const auto* softmax = std::get_if<SoftmaxCrossEntropy>(&op))
    return {softmax->logits, softmax->logits_gradient};
  const bool is_elementwise =
      std::holds_alternative<Arithmetic>(op) || std::holds_alternative<Cast>(op) ||
      std::holds_alternative<Add>(op) || std::holds_alternative<Activation>(op) ||
      std::holds_alternative<ActivationGradient>(op) || std::holds_alternative<Rotary>(op);
  return is_elementwise ? operands_of(op) : Operands();
}

void check_sizes(const Op& op) {
  const auto reject = [&](const Operand& first, const Operand& second) {
    throw InputError(fmt::format("op {} cannot combine tensors of {} and {}; ops do not broadcast",
                                 name_of(op), shape_text(first.shape), shape_text(second.shape)));
  };
  const Operands operands = equally_large(op);
  for (const Operand& operand : operands) {
    if (operand.present() && operand.elements() != operands[0].elements())
      reject(operands[0], operand);
  }
  if (const auto* softmax = std::get_if<SoftmaxCrossEntropy>(&op)) {
    if (softmax->logits.shape.size() != 2 || softmax->labels.elements() != softmax->logits.rows())
      reject(softmax->logits, softmax->labels);
    const std::int64_t weights = std::ssize(softmax->smoothing.class_weights);
    if (weights > 0 && weights != softmax->logits.channels())
      reject(softmax->logits, {0, {weights}});
  }
  if (const auto* rotary = std::get_if<Rotary>(&op)) {
    const std::int64_t head = 2 * std::ssize(rotary->frequencies);
    if (head == 0 || head > kMostHeadSize || rotary->input.shape.size() != 3 ||
        rotary->input.channels() % head != 0)
      throw InputError(fmt::format("op rotary cannot cut {} into heads of {}",
                                   shape_text(rotary->input.shape), head));
  }
  if (const auto* reduce = std::get_if<ReduceLoss>(&op)) {
    if (reduce->gradient.present() && reduce->gradient.elements() % reduce->terms.elements() != 0)
      reject(reduce->terms, reduce->gradient);
  }
}

}  // namespace

std::optional<std::int64_t> loss_term_count(const Op& op) {
  if (const auto* softmax = std::get_if<SoftmaxCrossEntropy>(&op)) return softmax->logits.rows();
  if (const auto* squared = std::get_if<SquaredError>(&op)) return squared->outputs.elements();
  if (const auto* reduce = std::get_if<ReduceLoss>(&op)) return reduce->terms.elements();
  return std::nullopt;
}

void check_operands(const Op& op) {
  check_sizes(op);
  const auto special = std::visit([](const auto& specific) { return special_types(specific); }, op);
  for (const Operand& operand : operands_of(op)) {
    const auto found = special.find(operand.slot);
    const DataType wanted = found == special.end() ? DataType::kFloat32 : found->second;
    if (operand.type == wanted) continue;
    throw InputError(fmt::format("op {} takes a tensor of {} as {}, but it is {}", name_of(op),
                                 shape_text(operand.shape), halay::name_of(wanted),
                                 halay::name_of(operand.type)));
  }
}

}  // namespace halay::ops
