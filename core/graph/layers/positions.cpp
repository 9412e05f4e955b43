#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/graph/layers/common.h"
#include "halay/graph/transformer_layers.h"

namespace halay::layers {
namespace {

class LearnedPositions final : public Layer {
 public:
  LearnedPositions(std::int64_t context, double deviation)
      : context_(context), deviation_(static_cast<float>(deviation)) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    require_sequence(input);
    require(input[0] <= context_,
            fmt::format("has {} positions, and cannot take {} steps", context_, input[0]));
    return {.output = input,
            .parameters = {{.name = "weight",
                            .shape = {context_, input[1]},
                            .initial_deviation = deviation_}},
            .kind = "positions",
            .decodes = true};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::Operand output = sink.temporary(call.output_shape);
    const std::int64_t width = output.channels();
    sink.emit(ops::CopyRows{.input = call.parameters[0],
                            .output = output,
                            .samples = output.rows(),
                            .steps = output.shape[1],
                            .width = width,
                            .from = {.per_step = width, .per_position = width},
                            .to = {0, output.row_elements(), width}});
    sink.emit(ops::Add{.left = call.inputs[0], .right = output, .sum = output});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand& table = call.parameter_gradients[0];
    const std::int64_t steps = call.output_shape[1];
    if (call.write == ops::Write::kReplace && steps < context_)
      sink.emit(ops::Fill{.output = sink.slice(table, {steps, context_})});
    sink.emit(sum_over_samples(call.output_gradient, sink.slice(table, {0, steps}), call.write));
    return {call.output_gradient};
  }

 private:
  std::int64_t context_;
  float deviation_;
};

/// Frequencies that turn fewer than `low_frequency_factor` times in the original context are
/// divided by `factor`. Those that turn more than `high_frequency_factor` times stay, and the rest
/// blend.
double scaled(double frequency, const Llama3Scaling& scaling) {
  const double turns =
      static_cast<double>(scaling.original_context) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - scaling.low_frequency_factor) /
                                     (scaling.high_frequency_factor - scaling.low_frequency_factor),
                                 0.0, 1.0);
  return frequency * (kept + (1 - kept) / scaling.factor);
}

class RotaryPositions final : public Layer {
 public:
  explicit RotaryPositions(const RotaryOptions& options) : options_(options) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    require_sequence(input);
    const std::int64_t size = options_.head_size;
    require(
        size >= 2 && size <= ops::kMostHeadSize && size % 2 == 0,
        fmt::format("the head size must be even and at most {}, not {}", ops::kMostHeadSize, size));
    require(input[1] % size == 0,
            fmt::format("a width of {} is no whole number of heads of {}", input[1], size));
    require(options_.base > 0, "the base must be above 0");
    if (const auto& scaling = options_.scaling) {
      require(scaling->factor > 0 && scaling->original_context > 0 &&
                  scaling->low_frequency_factor < scaling->high_frequency_factor,
              "scaling needs a factor and an original context above 0, and a low frequency factor "
              "below the high one");
    }
    return {.output = input,
            .kind = "rotary",
            .decodes = true,
            .attributes = {{"frequencies", frequencies()}}};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    return rotated(call.inputs[0], false, sink);
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    return {rotated(call.output_gradient, true, sink)};
  }

 private:
  std::vector<double> frequencies() const {
    std::vector<double> all;
    for (std::int64_t i = 0; i < options_.head_size; i += 2) {
      const double frequency = std::pow(
          options_.base, -static_cast<double>(i) / static_cast<double>(options_.head_size));
      all.push_back(options_.scaling ? scaled(frequency, *options_.scaling) : frequency);
    }
    return all;
  }

  ops::Operand rotated(const ops::Operand& input, bool inverse, OpSink& sink) const {
    ops::Operand output = sink.temporary(input.shape);
    sink.emit(ops::Rotary{input, output, frequencies(), inverse});
    return output;
  }

  RotaryOptions options_;
};

}  // namespace

LayerPointer learned_positions(std::int64_t context, double initial_deviation) {
  return std::make_shared<LearnedPositions>(context, initial_deviation);
}

LayerPointer rotary_positions(const RotaryOptions& options) {
  return std::make_shared<RotaryPositions>(options);
}

}  // namespace halay::layers
