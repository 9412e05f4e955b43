#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

// An LSTM is matrix products and a cell kernel, since cuDNN's has no recurrent dropout. Inside, a
// direction's tensors lie step by step, in the order that it takes them, so that a step is a slice
// and each product over all steps is one call.
namespace halay::layers {
namespace {

using ops::Operand;

/// A direction keeps these tensors in `LayerCall::saved`, in this order.
enum Saved : std::uint8_t {
  kInputMask,
  kStateMask,
  kInputs,
  kGates,
  kCells,
  kCarried,
  kSavedCount
};
/// A direction has these parameters, in this order.
enum Own : std::uint8_t { kInputWeight, kStateWeight, kBias, kOwnCount };

class Direction {
 public:
  Direction(const LstmOptions& options, std::size_t index, const LayerCall& call, OpSink& sink)
      : options_(options),
        index_(index),
        call_(call),
        sink_(sink),
        samples_(call.inputs[0].shape[0]),
        steps_(call.inputs[0].shape[1]) {}

  void forward(const Operand& output) {
    const Operand& input = call_.inputs[0];
    const Operand input_mask = mask(options_.input_dropout, input.channels(), 1);
    const Operand state_mask = mask(options_.recurrent_dropout, options_.hidden, 2);
    const Operand inputs = all_steps(input.channels());
    const Operand gates = all_steps(4 * options_.hidden);
    const Operand cells = all_steps(options_.hidden);
    const Operand hidden = all_steps(options_.hidden);
    const Operand carried = state_mask.present() ? all_steps(options_.hidden) : hidden;
    call_.saved.insert(call_.saved.end(), {input_mask, state_mask, inputs, gates, cells, carried});

    sink_.emit(copy_in(input, 0, inputs, input_mask));
    sink_.emit(ops::MatrixProduct{.left = inputs,
                                  .right = parameter(kInputWeight),
                                  .bias = parameter(kBias),
                                  .product = gates,
                                  .transpose_right = true});
    for (std::int64_t step = 0; step < steps_; ++step) {
      if (step > 0) {
        sink_.emit(ops::MatrixProduct{.left = at(carried, step - 1),
                                      .right = parameter(kStateWeight),
                                      .product = at(gates, step),
                                      .transpose_right = true,
                                      .write = ops::Write::kAdd});
      }
      sink_.emit(ops::LstmCell{at(gates, step), at(cells, step - 1), state_mask, at(cells, step),
                               at(hidden, step),
                               state_mask.present() ? at(carried, step) : Operand()});
    }
    sink_.emit(
        reversed(copy_in(output, column(), options_.last_only ? at(hidden, steps_ - 1) : hidden)));
  }

  void backward(const Operand& input_gradient) {
    const Operand& gates = saved(kGates);
    const Operand above = options_.last_only ? one_step() : all_steps(options_.hidden);
    sink_.emit(copy_in(call_.output_gradient, column(), above));
    const Operand carried_gradient = one_step();
    const Operand cell_gradient = one_step();
    for (std::int64_t step = steps_ - 1; step >= 0; --step) {
      const bool last = step == steps_ - 1;
      if (!last) {
        sink_.emit(ops::MatrixProduct{.left = at(gates, step + 1),
                                      .right = parameter(kStateWeight),
                                      .product = carried_gradient});
      }
      sink_.emit(ops::LstmCellGradient{
          at(gates, step), at(saved(kCells), step - 1), at(saved(kCells), step), saved(kStateMask),
          options_.last_only ? at(above, last ? 0 : -1) : at(above, step),
          last ? Operand() : carried_gradient, cell_gradient});
    }

    sink_.emit(
        ops::MatrixProduct{.left = sink_.slice(gates, {samples_, gates.rows()}),
                           .right = sink_.slice(saved(kCarried), {0, gates.rows() - samples_}),
                           .product = gradient(kStateWeight),
                           .transpose_left = true,
                           .write = call_.write});
    const Operand by_step = linear_backward(saved(kInputs), parameter(kInputWeight), gates,
                                            gradient(kInputWeight), gradient(kBias), call_, sink_);
    if (!by_step.present()) return;
    ops::CopyRows copy = reversed(copy_in(input_gradient, 0, by_step, saved(kInputMask)));
    copy.write = index_ == 0 ? ops::Write::kReplace : ops::Write::kAdd;
    sink_.emit(std::move(copy));
  }

 private:
  const Operand& parameter(Own which) const { return call_.parameters[index_ * kOwnCount + which]; }
  const Operand& gradient(Own which) const {
    return call_.parameter_gradients[index_ * kOwnCount + which];
  }
  const Operand& saved(Saved which) const { return call_.saved[index_ * kSavedCount + which]; }
  /// Returns the column at which this direction's part of the output starts.
  std::int64_t column() const { return static_cast<std::int64_t>(index_) * options_.hidden; }

  Operand one_step() { return sink_.temporary({samples_, options_.hidden}); }
  Operand all_steps(std::int64_t width) { return sink_.temporary({steps_ * samples_, width}); }
  /// Returns no operand for a step before the first.
  Operand at(const Operand& tensor, std::int64_t step) {
    return step < 0 ? Operand() : sink_.slice(tensor, {step * samples_, (step + 1) * samples_});
  }

  Operand mask(double rate, std::int64_t width, std::uint64_t purpose) {
    if (!call_.dropout || rate == 0) return {};
    Operand result = sink_.temporary({samples_, width});
    sink_.emit(ops::Dropout{.output = result,
                            .rate = static_cast<float>(rate),
                            .stream = call_.random_stream + ((2 * index_ + purpose) << 32U)});
    return result;
  }

  /// Returns a copy from some columns of a sample-major tensor to a step-major one.
  ops::CopyRows copy_in(const Operand& outer, std::int64_t first_column, const Operand& inner,
                        const Operand& factor = {}) const {
    const std::int64_t steps = inner.rows() / samples_;
    const std::int64_t width = inner.channels();
    ops::CopyRows::Places from{first_column, steps * outer.channels(), outer.channels()};
    if (index_ == 1) {
      from.offset += (steps - 1) * from.per_step;
      from.per_step = -from.per_step;
    }
    return {outer, factor, inner, samples_, steps, width, from, {0, width, samples_ * width}};
  }

  const LstmOptions& options_;
  std::size_t index_;
  const LayerCall& call_;
  OpSink& sink_;
  std::int64_t samples_;
  std::int64_t steps_;
};

class Lstm final : public Layer {
 public:
  explicit Lstm(const LstmOptions& options)
      : options_(options), directions_(options.bidirectional ? 2 : 1) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    const std::int64_t hidden = options_.hidden;
    require(input.size() == 2 && input[0] >= 2,
            fmt::format("takes steps x features, with 2 steps or more, not {}", shape_text(input)));
    require(hidden >= 1, "needs at least 1 hidden unit");
    require_rate(options_.input_dropout);
    require_rate(options_.recurrent_dropout);

    const std::int64_t width = static_cast<std::int64_t>(directions_) * hidden;
    LayerSpec spec{.output = options_.last_only ? Shape{width} : Shape{input[0], width},
                   .kind = "lstm"};
    for (std::size_t direction = 0; direction < directions_; ++direction) {
      const std::string suffix = direction == 0 ? "_l0" : "_l0_reverse";
      spec.parameters.insert(
          spec.parameters.end(),
          {{"weight_ih" + suffix, {4 * hidden, input[1]}, glorot_bound(input[1], 4 * hidden)},
           {"weight_hh" + suffix, {4 * hidden, hidden}, glorot_bound(hidden, 4 * hidden)},
           {.name = "bias_ih" + suffix,
            .shape = {4 * hidden},
            .ones = {hidden, 2 * hidden},
            .second_term = "bias_hh" + suffix}});
    }
    return spec;
  }

  Operand forward(const LayerCall& call, OpSink& sink) const override {
    Operand output = sink.temporary(call.output_shape);
    for (std::size_t index = 0; index < directions_; ++index)
      Direction(options_, index, call, sink).forward(output);
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const Operand gradient = sink.temporary(call.inputs[0].shape);
    for (std::size_t index = 0; index < directions_; ++index)
      Direction(options_, index, call, sink).backward(gradient);
    return {gradient};
  }

 private:
  LstmOptions options_;
  std::size_t directions_;
};

}  // namespace

LayerPointer lstm(const LstmOptions& options) { return std::make_shared<Lstm>(options); }

}  // namespace halay::layers
