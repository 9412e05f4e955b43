#include "halay/device/ops.h"

namespace halay::ops {

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& specific) { return specific.kName; }, op);
}

Operands operands_of(const Op& op) {
  Operands operands = std::visit([](const auto& specific) { return specific.operands(); }, op);
  std::erase_if(operands, [](const Operand& operand) { return !operand.present(); });
  return operands;
}

}  // namespace halay::ops
