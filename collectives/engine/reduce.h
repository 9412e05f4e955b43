#pragma once

#include "core/comm/communicator.h"

namespace halay {

/// target[i] = op(target[i], source[i]) over all of `target`, in host memory. Integers wrap.
void reduce_into(BufferView target, const std::byte* source, ReduceOp op);

}  // namespace halay
