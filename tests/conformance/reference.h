#pragma once

#include <vector>

#include "halay/device/kernel.h"

// Every op in plain float64 loops, written from its definition and sharing no code with a back end.
namespace halay::test::reference {

/// Tensors by `Operand::slot`. Integers are held as doubles too.
using Tensors = std::vector<double*>;

/// `frame.slots` is not read.
void run(const ops::Op& op, const Tensors& tensors, const Frame& frame);

}  // namespace halay::test::reference
