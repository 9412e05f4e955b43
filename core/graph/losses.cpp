#include "halay/graph/loss.h"

namespace halay::losses {
namespace {

using enum ops::Arithmetic::Function;

class CrossEntropy final : public Loss {
 public:
  explicit CrossEntropy(bool has_perplexity) : has_perplexity_(has_perplexity) {}

  LossSpec describe(const Shape& output) const override {
    const Shape positions(output.begin(), output.end() - 1);
    return {.targets = {{TensorSpec::kTarget, positions, DataType::kInt32, output.back()}},
            .terms = positions,
            .traits = {"cross-entropy", true, has_perplexity_}};
  }

  void emit(const LossCall& call, OpSink& sink) const override {
    const Shape matrix{call.targets[0].elements(), call.output.channels()};
    sink.emit(ops::SoftmaxCrossEntropy{.logits = call.output.reshaped(matrix),
                                       .labels = call.targets[0].reshaped({matrix[0]}),
                                       .totals = call.totals,
                                       .logits_gradient = call.output_gradient.reshaped(matrix),
                                       .weights = call.weights,
                                       .smoothing = call.smoothing});
  }

 private:
  bool has_perplexity_;
};

/// A loss with one term for each output, and a target of the output's shape.
class ElementLoss : public Loss {
 public:
  explicit ElementLoss(LossTraits traits) : traits_(std::move(traits)) {}

  LossSpec describe(const Shape& output) const final {
    return {.targets = {{TensorSpec::kTarget, output}}, .terms = output, .traits = traits_};
  }

 private:
  LossTraits traits_;
};

class MeanSquaredError final : public ElementLoss {
 public:
  MeanSquaredError()
      : ElementLoss({.name = "mean squared error", .outputs = LossTraits::Outputs::kNumbers}) {}

  void emit(const LossCall& call, OpSink& sink) const override {
    sink.emit(ops::SquaredError{.outputs = call.output,
                                .targets = call.targets[0],
                                .totals = call.totals,
                                .outputs_gradient = call.output_gradient,
                                .weights = call.weights});
  }
};

class MeanAbsoluteError final : public ElementLoss {
 public:
  MeanAbsoluteError()
      : ElementLoss({.name = "mean absolute error",
                     .outputs = LossTraits::Outputs::kNumbers,
                     .has_targets_units = true}) {}

  void emit(const LossCall& call, OpSink& sink) const override {
    const ops::Operand terms = sink.temporary(call.output.shape);
    sink.emit(ops::Arithmetic{kSubtract, call.output, call.targets[0], terms});
    if (call.output_gradient.present())
      sink.emit(ops::Arithmetic{kSign, terms, {}, call.output_gradient});
    sink.emit(ops::Arithmetic{kAbs, terms, {}, terms});
    sink.emit(ops::ReduceLoss{terms, call.totals, call.output_gradient, call.weights});
  }
};

/// A term is max(x, 0) - x target - log(sigmoid(|x|)), in which nothing overflows.
class BinaryCrossEntropy final : public ElementLoss {
 public:
  BinaryCrossEntropy()
      : ElementLoss(
            {.name = "binary cross-entropy", .outputs = LossTraits::Outputs::kBinaryLogits}) {}

  void emit(const LossCall& call, OpSink& sink) const override {
    constexpr auto kSigmoid = ops::ActivationFunction::kSigmoid;
    const ops::Operand& logits = call.output;
    const ops::Operand& gradient = call.output_gradient;
    const ops::Operand terms = sink.temporary(logits.shape);
    const ops::Operand part = sink.temporary(logits.shape);
    const ops::Operand confidence = sink.temporary(logits.shape);
    sink.emit(ops::Arithmetic{kMaximum, logits, {}, terms, 0});
    sink.emit(ops::Arithmetic{kMultiply, logits, call.targets[0], part});
    sink.emit(ops::Arithmetic{kSubtract, terms, part, terms});
    sink.emit(ops::Arithmetic{kAbs, logits, {}, part});
    sink.emit(ops::Activation{kSigmoid, part, {}, confidence});
    sink.emit(ops::Arithmetic{kLog, confidence, {}, part});
    sink.emit(ops::Arithmetic{kSubtract, terms, part, terms});
    if (gradient.present()) {
      sink.emit(ops::Activation{kSigmoid, logits, {}, gradient});
      sink.emit(ops::Arithmetic{kSubtract, gradient, call.targets[0], gradient});
    }
    sink.emit(ops::ReduceLoss{terms, call.totals, gradient, call.weights});
  }
};

}  // namespace

LossPointer cross_entropy() { return std::make_shared<CrossEntropy>(false); }

LossPointer next_word() {
  // The planner knows this loss by its address, and scores it in blocks.
  static const LossPointer loss = std::make_shared<CrossEntropy>(true);
  return loss;
}

LossPointer mean_squared_error() { return std::make_shared<MeanSquaredError>(); }
LossPointer mean_absolute_error() { return std::make_shared<MeanAbsoluteError>(); }
LossPointer binary_cross_entropy() { return std::make_shared<BinaryCrossEntropy>(); }

}  // namespace halay::losses
