#pragma once

#include "halay/device/ops.h"

namespace halay::ops {

/// Throws InputError unless each operand has the type that the op's kernels read and write it as.
void check_operand_types(const Op& op);

}  // namespace halay::ops
