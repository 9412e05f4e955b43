#include "core/graph/layers/common.h"
#include "halay/graph/layers.h"

namespace halay::layers {
namespace {

/// Copies each window's steps side by side, and multiplies those rows by the weight.
class Convolution1d final : public Layer {
 public:
  explicit Convolution1d(const Convolution1dOptions& options)
      : options_(options),
        reach_{(options.size - 1) * options.dilation + 1, options.stride, options.padding} {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    const Shape& input = only_input(inputs);
    const auto& [channels, size, stride, padding, dilation, bias] = options_;
    require_sequence(input);
    require(channels >= 1, "needs at least 1 output channel");
    require(size >= 1 && dilation >= 1, "size and dilation must be at least 1");
    require_valid(reach_);
    require(
        input[0] + 2 * padding >= reach_.size,
        fmt::format("a window over {} steps does not fit in {}", reach_.size, shape_text(input)));
    LayerSpec spec{
        .output = {reach_.positions(input[0]), channels},
        .parameters = {{.name = "weight",
                        .shape = {channels, input[1], size},
                        .initial_bound = glorot_bound(input[1] * size, channels * size),
                        .channels_last = true}},
        .kind = "conv-1d",
        .attributes = attributes_of(
            {{"size", size}, {"stride", stride}, {"padding", padding}, {"dilation", dilation}})};
    if (bias) spec.parameters.push_back({.name = "bias", .shape = {channels}});
    return spec;
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand windows = windows_of(call, sink);
    ops::Operand output = sink.temporary(call.output_shape);
    sink.emit(ops::MatrixProduct{.left = windows,
                                 .right = as_filters(call.parameters[0]),
                                 .bias = optional_operand(call.parameters, 1),
                                 .product = as_matrix(output),
                                 .transpose_right = true});
    return output;
  }

  /// The windows are copied again, since they are several times as large as the input.
  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand by_window =
        linear_backward(windows_of(call, sink), as_filters(call.parameters[0]),
                        as_matrix(call.output_gradient), as_filters(call.parameter_gradients[0]),
                        optional_operand(call.parameter_gradients, 1), call, sink);
    if (!by_window.present()) return {};
    const ops::Operand gradient = sink.temporary(call.inputs[0].shape);
    sink.emit(ops::Fill{.output = gradient});
    for (ops::CopyRows& copy : copies_into(by_window, gradient)) {
      copy.write = ops::Write::kAdd;
      sink.emit(reversed(std::move(copy)));
    }
    return {gradient};
  }

 private:
  static ops::Operand as_filters(const ops::Operand& weight) {
    return weight.reshaped({weight.rows(), weight.row_elements()});
  }

  ops::Operand windows_of(const LayerCall& call, OpSink& sink) const {
    const ops::Operand& input = call.inputs[0];
    ops::Operand windows =
        sink.temporary({input.rows() * call.output_shape[1], options_.size * input.channels()});
    if (options_.padding > 0) sink.emit(ops::Fill{.output = windows});
    for (ops::CopyRows& copy : copies_into(windows, input)) sink.emit(std::move(copy));
    return windows;
  }

  /// Returns one copy for each place in the window. It leaves out the windows in which that place
  /// is padding.
  std::vector<ops::CopyRows> copies_into(const ops::Operand& windows,
                                         const ops::Operand& input) const {
    const std::int64_t width = input.channels();
    const std::int64_t stride = options_.stride;
    const std::int64_t positions = windows.rows() / input.rows();
    std::vector<ops::CopyRows> copies;
    for (std::int64_t tap = 0; tap < options_.size; ++tap) {
      const std::int64_t shift = tap * options_.dilation - options_.padding;
      const Range inside{divide_up(std::max<std::int64_t>(-shift, 0), stride),
                         std::min(divide_up(input.shape[1] - shift, stride), positions)};
      if (inside.empty()) continue;
      copies.push_back(
          {.input = input,
           .output = windows,
           .samples = input.rows(),
           .steps = inside.size(),
           .width = width,
           .from = {(inside.begin * stride + shift) * width, input.row_elements(), stride * width},
           .to = {inside.begin * windows.channels() + tap * width, positions * windows.channels(),
                  windows.channels()}});
    }
    return copies;
  }

  Convolution1dOptions options_;
  /// The window, from its first step to its last.
  ops::Window reach_;
};

}  // namespace

LayerPointer convolution_1d(const Convolution1dOptions& options) {
  return std::make_shared<Convolution1d>(options);
}

}  // namespace halay::layers
