#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"
#include "halay/graph/transformer_layers.h"

namespace halay::layers {
namespace {

/// Returns the copy of some `steps` of each sequence into `part`, which holds only those.
ops::CopyRows take_steps(const ops::Operand& sequences, Range steps, const ops::Operand& part) {
  const std::int64_t width = sequences.channels();
  return {.input = sequences,
          .output = part,
          .samples = sequences.rows(),
          .steps = steps.size(),
          .width = width,
          .from = {steps.begin * width, sequences.row_elements(), width},
          .to = {0, steps.size() * width, width}};
}

/// Returns the op that writes `part` to some `steps` of each sequence. A part with one row serves
/// all samples.
ops::CopyRows put_steps(const ops::Operand& sequences, Range steps, const ops::Operand& part,
                        ops::Write write) {
  ops::CopyRows copy = reversed(take_steps(sequences, steps, part));
  if (part.rows() == 1) copy.from.per_sample = 0;
  copy.write = write;
  return copy;
}

class PatchEmbedding final : public Layer {
 public:
  explicit PatchEmbedding(const PatchOptions& options)
      : deviation_(static_cast<float>(options.initial_deviation)),
        projection_(convolution(
            {.channels = options.width, .size = options.size, .stride = options.size})) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    LayerSpec spec = projection_->describe(inputs);
    for (ParameterSpec& parameter : spec.parameters)
      parameter.name = "patch_embeddings.projection." + parameter.name;
    spec.parameters[0].initial_deviation = deviation_;
    const std::int64_t steps = 1 + spec.output[0] * spec.output[1];
    const std::int64_t width = spec.output[2];
    spec.parameters.push_back(
        {.name = "cls_token", .shape = {1, 1, width}, .initial_deviation = deviation_});
    spec.parameters.push_back({.name = "position_embeddings",
                               .shape = {1, steps, width},
                               .initial_deviation = deviation_});
    return {.output = {steps, width},
            .parameters = spec.parameters,
            .kind = "patches",
            .attributes = spec.attributes};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand patches = projection_->forward(projection_call(call), sink);
    ops::Operand output = sink.temporary(call.output_shape);
    const std::int64_t steps = output.shape[1];
    sink.emit(put_steps(output, {0, steps}, call.parameters[kPositions], ops::Write::kReplace));
    sink.emit(put_steps(output, {0, 1}, call.parameters[kClassToken], ops::Write::kAdd));
    sink.emit(put_steps(output, {1, steps}, patches, ops::Write::kAdd));
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& above = call.output_gradient;
    sink.emit(sum_over_samples(above, call.parameter_gradients[kPositions], call.write));
    const ops::Operand first = sink.temporary({above.rows(), above.channels()});
    sink.emit(take_steps(above, {0, 1}, first));
    sink.emit(sum_over_samples(first, call.parameter_gradients[kClassToken], call.write));

    LayerCall inner = projection_call(call);
    inner.output_gradient = sink.temporary(inner.output_shape);
    sink.emit(take_steps(above, {1, above.shape[1]}, inner.output_gradient));
    return projection_->backward(inner, sink);
  }

 private:
  // These index the parameters, which start with the projection's weight and bias.
  static constexpr std::size_t kClassToken = 2;
  static constexpr std::size_t kPositions = 3;

  LayerCall projection_call(LayerCall call) const {
    const Shape& images = call.inputs[0].shape;
    call.output_shape =
        batched(images[0], projection_->describe({Shape(images.begin() + 1, images.end())}).output);
    return call;
  }

  float deviation_;
  LayerPointer projection_;
};

class FirstStep final : public Layer {
 public:
  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require_sequence(only_input(inputs));
    return {.output = {inputs[0][1]}, .kind = "first-step"};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(take_steps(call.inputs[0], {0, 1}, output));
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::Fill{.output = gradient});
    sink.emit(put_steps(gradient, {0, 1}, call.output_gradient, ops::Write::kReplace));
    return {gradient};
  }
};

}  // namespace

LayerPointer patch_embedding(const PatchOptions& options) {
  return std::make_shared<PatchEmbedding>(options);
}
LayerPointer first_step() { return std::make_shared<FirstStep>(); }

}  // namespace halay::layers
