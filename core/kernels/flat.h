#pragma once

#include <variant>

#include "core/kernels/activation.h"
#include "core/kernels/arithmetic.h"
#include "core/kernels/batch_norm.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/pool.h"
#include "core/kernels/sequence.h"

namespace halay::kernels {

/// A kernel that does the same for each of its `elements`, in any order. It is written once, and
/// each back end has one function that runs them all.
using Flat = std::variant<Add, Relu, ReluGradient, Dropout, Scale, SgdUpdate, RmsPropUpdate,
                          AdamUpdate, Statistics, InverseDeviation, Normalize, GradientTrend,
                          NormalizeGradient, StatisticsShare, MovingAverage, AveragePool,
                          AveragePoolGradient, Upsample, CopyRows, Embed, LstmCell,
                          LstmCellGradient, Cast, Fill, Arithmetic, Activation, ActivationGradient>;

/// A scalar kernel is called with each index. All other flat kernels are vectorised, and their
/// arithmetic is in the files named *-inl.h. The `layout()` of such a kernel lists each address,
/// stride and offset through which it accesses vectors, since a GPU's vectors must be aligned.
template <class Args>
concept Scalar = std::invocable<const Args, std::int64_t>;

/// Such a kernel works on a matrix, and no vector may straddle two rows.
template <class Args>
concept ByRows = requires(const Args& args) {
  args.row_elements;
};

/// An op that one flat kernel computes.
template <class Op>
concept FlatOp = requires(const Op& op, const Frame& frame) {
  kernels::bind(op, frame);
};

}  // namespace halay::kernels
