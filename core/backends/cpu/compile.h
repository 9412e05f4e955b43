#pragma once

#include "core/device/workspace.h"
#include "core/kernels/elementwise.h"

// The CPU's kernel for each op. All of them are compiled and run inside a ComputeScope.
namespace halay::cpu {

/// For an op that is `kernels::Elementwise`.
Kernel compile_elementwise(const ops::Op& op);
void scale(const kernels::Scale& args);

Kernel compile(const ops::Convolution& op, Workspace& workspace);
Kernel compile(const ops::ConvolutionInputGradient& op, Workspace& workspace);
Kernel compile(const ops::ConvolutionWeightGradient& op, Workspace& workspace);
Kernel compile(const ops::MaxPool& op, Workspace& workspace);
Kernel compile(const ops::MaxPoolGradient& op, Workspace& workspace);
Kernel compile(const ops::MatrixProduct& op, Workspace& workspace);
Kernel compile(const ops::Transpose& op, Workspace& workspace);
Kernel compile(const ops::SumRows& op, Workspace& workspace);
Kernel compile(const ops::ClipNorm& op, Workspace& workspace);
Kernel compile(const ops::SoftmaxCrossEntropy& op, Workspace& workspace);

}  // namespace halay::cpu
