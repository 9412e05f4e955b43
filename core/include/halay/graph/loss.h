#pragma once

#include <memory>
#include <vector>

#include "halay/data/tensor_spec.h"
#include "halay/graph/layer.h"
#include "halay/graph/score.h"

namespace halay {

/// What a loss needs for a model's output. The shapes are those of one sample.
struct LossSpec {
  /// The tensors that the loss takes from a batch, each as float32 or int32.
  std::vector<TensorSpec> targets;
  /// The shape of the loss's terms. Each term counts as one target, and can have its own weight.
  Shape terms;
  LossTraits traits;
};

/// A loss's operands for one batch. Their shapes start with the batch's rows.
struct LossCall {
  /// The last layer's output.
  ops::Operand output;
  /// These follow the order of `LossSpec::targets`.
  ops::Operands targets;
  /// This is left out if the batch has no weights.
  ops::Operand weights;
  ops::Operand totals;
  /// This is left out in an evaluation.
  ops::Operand output_gradient;
  /// While training, this is `Graph::label_smoothing`.
  ops::LabelSmoothing smoothing;
};

/// A loss scores a model's output against a batch's targets. Like a layer, it only emits ops, so it
/// runs on every device. It does not divide: halay takes the weighted mean over all terms of the
/// global batch, however they fall on ranks and passes.
class Loss {
 public:
  virtual ~Loss() = default;

  /// Throws InputError if the loss cannot score an output of this shape.
  virtual LossSpec describe(const Shape& output) const = 0;

  /// Emits ops that end with a loss op, which takes the call's weights, totals and gradient. A loss
  /// that has no op of its own computes its terms and their derivatives, and ends with ReduceLoss.
  virtual void emit(const LossCall& call, OpSink& sink) const = 0;
};

using LossPointer = std::shared_ptr<const Loss>;

namespace losses {

/// Softmax cross-entropy over the output's last axis. The target has one class for each position
/// on the other axes.
LossPointer cross_entropy();

/// Cross-entropy for a language model. Its scores also give the perplexity.
LossPointer next_word();

/// The target has the output's shape, and each element is a term.
LossPointer mean_squared_error();
LossPointer mean_absolute_error();

/// Each element of the output is the logit of a yes-or-no answer. The target has the output's
/// shape, and holds probabilities. This is PyTorch's BCEWithLogitsLoss.
LossPointer binary_cross_entropy();

}  // namespace losses

}  // namespace halay
