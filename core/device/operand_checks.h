#pragma once

#include <optional>

#include "halay/device/ops.h"

namespace halay::ops {

/// Throws InputError unless each operand has the type that the op's kernels take it as. For the
/// ops that losses are made of, it also checks that the operands' sizes agree.
void check_operands(const Op& op);

/// Returns how many terms a loss op sums, or nothing for any other op.
std::optional<std::int64_t> loss_term_count(const Op& op);

}  // namespace halay::ops
