#include "halay/graph/loss.h"

namespace halay::losses {
namespace {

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
                                       .weights = call.weights});
  }

 private:
  bool has_perplexity_;
};

class MeanSquaredError final : public Loss {
 public:
  LossSpec describe(const Shape& output) const override {
    return {.targets = {{TensorSpec::kTarget, output}},
            .terms = output,
            .traits = {"mean squared error"}};
  }

  void emit(const LossCall& call, OpSink& sink) const override {
    sink.emit(ops::SquaredError{.outputs = call.output,
                                .targets = call.targets[0],
                                .totals = call.totals,
                                .outputs_gradient = call.output_gradient,
                                .weights = call.weights});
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

}  // namespace halay::losses
