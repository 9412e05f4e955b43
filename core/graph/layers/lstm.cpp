#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

// An LSTM is matrix products and a cell kernel, since cuDNN's has no recurrent dropout. Inside,
// tensors lie step by step, so that a step is a slice and each product over all steps is one call.
// The directions lie side by side in each row, each in the order that it takes the steps. A step of
// both is then one product in groups and one cell kernel.
namespace halay::layers {
namespace {

using ops::Operand;

/// A pass keeps these tensors in `LayerCall::saved`, in this order. Each direction's input mask
/// follows them.
enum Saved : std::uint8_t { kStateMask, kInputs, kGates, kCells, kCarried, kInputMasks };
/// A direction has these parameters, in this order.
enum Own : std::uint8_t { kInputWeight, kStateWeight, kBias, kOwnCount };

class Pass {
 public:
  Pass(const LstmOptions& options, const LayerCall& call, OpSink& sink)
      : options_(options),
        call_(call),
        sink_(sink),
        directions_(options.bidirectional ? 2 : 1),
        samples_(call.inputs[0].shape[0]),
        steps_(call.inputs[0].shape[1]) {}

  Operand forward() {
    const Operand& input = call_.inputs[0];
    const Operand state_mask = state_masks();
    const Operand inputs = all_steps(input.channels());
    const Operand gates = all_steps(4 * options_.hidden);
    const Operand cells = all_steps(options_.hidden);
    const Operand hidden = all_steps(options_.hidden);
    const Operand carried = state_mask.present() ? all_steps(options_.hidden) : hidden;
    call_.saved.insert(call_.saved.end(), {state_mask, inputs, gates, cells, carried});
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      call_.saved.push_back(mask(options_.input_dropout, input.channels(), direction, 1));
      sink_.emit(copy_in(input, 0, inputs, direction, call_.saved.back()));
    }

    multiply({.left = inputs,
              .right = stacked(kInputWeight),
              .bias = stacked(kBias),
              .product = gates,
              .transpose_right = true});
    const Operand state_weight = stacked(kStateWeight);
    for (std::int64_t step = 0; step < steps_; ++step) {
      if (step > 0) {
        multiply({.left = at(carried, step - 1),
                  .right = state_weight,
                  .product = at(gates, step),
                  .transpose_right = true,
                  .write = ops::Write::kAdd});
      }
      emit_cell(ops::LstmCell{at(gates, step), at(cells, step - 1), state_mask, at(cells, step),
                              at(hidden, step),
                              state_mask.present() ? at(carried, step) : Operand()});
    }

    Operand output = sink_.temporary(call_.output_shape);
    const Operand results = options_.last_only ? at(hidden, steps_ - 1) : hidden;
    for (std::int64_t direction = 0; direction < directions_; ++direction)
      sink_.emit(reversed(copy_in(output, direction * options_.hidden, results, direction)));
    return output;
  }

  Operand backward() {
    const Operand& gates = call_.saved[kGates];
    const Operand& cells = call_.saved[kCells];
    const Operand above = options_.last_only ? one_step() : all_steps(options_.hidden);
    for (std::int64_t direction = 0; direction < directions_; ++direction)
      sink_.emit(copy_in(call_.output_gradient, direction * options_.hidden, above, direction));
    const Operand state_weight = stacked(kStateWeight);
    const Operand carried_gradient = one_step();
    const Operand cell_gradient = one_step();
    for (std::int64_t step = steps_ - 1; step >= 0; --step) {
      const bool last = step == steps_ - 1;
      if (!last)
        multiply({.left = at(gates, step + 1), .right = state_weight, .product = carried_gradient});
      emit_cell(ops::LstmCellGradient{
          at(gates, step), at(cells, step - 1), at(cells, step), call_.saved[kStateMask],
          options_.last_only ? at(above, last ? 0 : -1) : at(above, step),
          last ? Operand() : carried_gradient, cell_gradient});
    }
    if (!call_.frozen) parameter_gradients();
    return input_gradient();
  }

 private:
  void parameter_gradients() {
    const Operand& gates = call_.saved[kGates];
    const auto weight_gradient = [&](Own which, const Operand& above, const Operand& inputs) {
      write_gradients(which, [&](const Operand& gradient, ops::Write write) {
        multiply({.left = above,
                  .right = inputs,
                  .product = gradient,
                  .transpose_left = true,
                  .write = write});
      });
    };
    weight_gradient(kStateWeight, sink_.slice(gates, {samples_, gates.rows()}),
                    sink_.slice(call_.saved[kCarried], {0, gates.rows() - samples_}));
    weight_gradient(kInputWeight, gates, call_.saved[kInputs]);
    write_gradients(kBias, [&](const Operand& gradient, ops::Write write) {
      sink_.emit(ops::SumRows{gates, gradient, write});
    });
  }

  Operand input_gradient() {
    Operand gradient = sink_.temporary(call_.inputs[0].shape);
    if (!call_.needs_input_gradients) return gradient;
    const Operand by_step = all_steps(gradient.channels());
    multiply({.left = call_.saved[kGates], .right = stacked(kInputWeight), .product = by_step});
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      ops::CopyRows copy =
          reversed(copy_in(gradient, 0, by_step, direction, call_.saved[kInputMasks + direction]));
      copy.write = direction == 0 ? ops::Write::kReplace : ops::Write::kAdd;
      sink_.emit(std::move(copy));
    }
    return gradient;
  }

  void multiply(ops::MatrixProduct product) {
    product.groups = directions_;
    sink_.emit(std::move(product));
  }

  /// A cell kernel takes each direction of a sample as a row of its own.
  template <class Cell>
  void emit_cell(Cell cell) {
    for (Operand* field : cell.operands()) {
      if (field->present())
        field->shape = {samples_ * directions_, field->channels() / directions_};
    }
    sink_.emit(std::move(cell));
  }

  /// Returns the parameters of all directions, one above the other.
  Operand stacked(Own which) {
    if (directions_ == 1) return call_.parameters[which];
    Operand all = stack_for(which);
    for (std::int64_t direction = 0; direction < directions_; ++direction)
      sink_.emit(copy_into_stack(call_.parameters[direction * kOwnCount + which], all, direction));
    return all;
  }

  /// `emit(gradient, write)` computes the stacked gradient, which then goes to each direction.
  template <class Emit>
  void write_gradients(Own which, const Emit& emit) {
    if (directions_ == 1) return emit(call_.parameter_gradients[which], call_.write);
    const Operand all = stack_for(which);
    emit(all, ops::Write::kReplace);
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const Operand& own = call_.parameter_gradients[direction * kOwnCount + which];
      ops::CopyRows copy = reversed(copy_into_stack(own, all, direction));
      copy.write = call_.write;
      sink_.emit(std::move(copy));
    }
  }

  Operand stack_for(Own which) {
    Shape shape = call_.parameters[which].shape;
    shape[0] *= directions_;
    return sink_.temporary(shape);
  }

  static ops::CopyRows copy_into_stack(const Operand& own, const Operand& all,
                                       std::int64_t direction) {
    const std::int64_t width = own.channels();
    return {own, {},    all,        own.elements() / width,
            1,   width, {0, width}, {direction * own.elements(), width}};
  }

  Operand one_step() { return sink_.temporary({samples_, directions_ * options_.hidden}); }
  /// `width` is that of one direction.
  Operand all_steps(std::int64_t width) {
    return sink_.temporary({steps_ * samples_, directions_ * width});
  }
  /// Returns no operand for a step before the first.
  Operand at(const Operand& tensor, std::int64_t step) {
    return step < 0 ? Operand() : sink_.slice(tensor, {step * samples_, (step + 1) * samples_});
  }

  Operand mask(double rate, std::int64_t width, std::uint64_t direction, std::uint64_t purpose) {
    if (!call_.dropout || rate == 0) return {};
    Operand result = sink_.temporary({samples_, width});
    sink_.emit(ops::Dropout{.output = result,
                            .rate = static_cast<float>(rate),
                            .stream = call_.random_stream + ((2 * direction + purpose) << 32U)});
    return result;
  }

  Operand state_masks() {
    Operand all = one_step();
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const Operand own = mask(options_.recurrent_dropout, options_.hidden, direction, 2);
      if (!own.present()) return {};
      sink_.emit(copy_in(own, 0, all, direction));
    }
    return all;
  }

  /// Returns a copy from some columns of a sample-major tensor to one direction's columns of a
  /// step-major one.
  ops::CopyRows copy_in(const Operand& outer, std::int64_t first_column, const Operand& inner,
                        std::int64_t direction, const Operand& factor = {}) const {
    const std::int64_t steps = inner.rows() / samples_;
    const std::int64_t width = inner.channels() / directions_;
    ops::CopyRows::Places from{first_column, steps * outer.channels(), outer.channels()};
    if (direction == 1) {
      from.offset += (steps - 1) * from.per_step;
      from.per_step = -from.per_step;
    }
    const ops::CopyRows::Places to{direction * width, inner.channels(),
                                   samples_ * inner.channels()};
    return {outer, factor, inner, samples_, steps, width, from, to};
  }

  const LstmOptions& options_;
  const LayerCall& call_;
  OpSink& sink_;
  std::int64_t directions_;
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
    return Pass(options_, call, sink).forward();
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    return {Pass(options_, call, sink).backward()};
  }

 private:
  LstmOptions options_;
  std::size_t directions_;
};

}  // namespace

LayerPointer lstm(const LstmOptions& options) { return std::make_shared<Lstm>(options); }

}  // namespace halay::layers
