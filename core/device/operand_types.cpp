#include "core/device/operand_types.h"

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

}  // namespace

void check_operand_types(const Op& op) {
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
