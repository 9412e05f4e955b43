#include <cmath>

#include "tests/conformance/devices.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using ops::Write;

Shape slid(const Shape& input, const ops::Window& window, std::int64_t channels) {
  return {input[0], window.positions(input[1]), window.positions(input[2]), channels};
}

struct ConvolutionCase {
  Shape input;
  std::int64_t channels;
  ops::Window window;
};

TEST_CASE("convolution, and both of its gradients", "[products]") {
  const ConvolutionCase shapes = GENERATE(values<ConvolutionCase>({
      {{1, 1, 1, 1}, 1, {1, 1, 0}},
      {{3, 12, 9, 1}, 32, {5, 1, 2}},
      {{2, 7, 10, 3}, 50, {3, 1, 1}},
      {{2, 9, 6, 17}, 19, {3, 1, 0}},
      {{3, 7, 7, 32}, 64, {5, 1, 2}},
      {{2, 11, 8, 5}, 7, {3, 2, 1}},
      {{2, 8, 8, 16}, 24, {1, 2, 0}},
      {{1, 15, 17, 3}, 8, {7, 2, 3}},
      {{2, 6, 5, 4}, 3, {2, 3, 1}},
      // These shapes use Winograd's algorithm, either in blocks of tiles or on all tiles at once.
      {{7, 13, 18, 17}, 50, {3, 1, 1}},
      {{4, 9, 8, 67}, 37, {3, 1, 0}},
      {{4, 6, 7, 81}, 70, {3, 1, 2}},
      {{5, 14, 14, 19}, 33, {5, 1, 2}},
      {{4, 9, 10, 35}, 41, {5, 1, 1}},
      // In these, the tiles at the edges stick out and skip their last points.
      {{4, 7, 7, 19}, 21, {3, 1, 1}},
      {{8, 3, 6, 17}, 18, {3, 1, 1}},
      // These shapes are computed from patches of the input.
      {{3, 21, 19, 3}, 21, {7, 2, 3}},
      {{4, 11, 12, 18}, 35, {3, 2, 1}},
      {{2, 6, 5, 4}, 16, {2, 3, 1}},
  }));
  const bool bias = GENERATE(true, false);
  const Write write = bias ? GENERATE(Write::kReplace, Write::kAdd) : Write::kReplace;
  const bool fused = write == Write::kAdd;
  const ops::Window& window = shapes.window;
  CAPTURE(shapes.input, shapes.channels, window.size, window.stride, bias, write);

  Trial trial;
  const Shape weight_shape{shapes.channels, window.size, window.size, shapes.input[3]};
  const Shape output_shape = slid(shapes.input, window, shapes.channels);
  const ops::Operand input = trial.input(shapes.input);
  const ops::Operand weight = trial.input(weight_shape);
  const ops::Operand above = trial.input(output_shape);
  // A lone value must not cancel the term that is added to it, which cuDNN may round to bfloat16.
  const bool adds_to_one = write == Write::kAdd && element_count(weight_shape) == 1;
  const ops::Operand weight_gradient =
      adds_to_one ? trial.input(weight_shape, 2, 3) : trial.output(weight_shape, write);
  trial.check(
      {ops::Convolution{input, weight, bias ? trial.input({shapes.channels}) : ops::Operand(),
                        trial.output(output_shape), window, fused},
       ops::ConvolutionInputGradient{above, weight, trial.output(shapes.input), window,
                                     fused ? input : ops::Operand()},
       ops::ConvolutionWeightGradient{
           input, above, weight_gradient,
           bias ? trial.output({shapes.channels}, write) : ops::Operand(), window, write}},
      2e-5);
}

TEST_CASE("a convolution's gradients, from an output gradient that is mostly zeros") {
  if (is_gpu()) return;  // Only a CPU has kernels for it.
  const ConvolutionCase shapes = GENERATE(values<ConvolutionCase>({{{4, 17, 18, 50}, 21, {3, 1, 1}},
                                                                   {{2, 7, 9, 67}, 5, {3, 1, 0}},
                                                                   {{3, 8, 6, 35}, 19, {5, 1, 2}},
                                                                   {{1, 5, 6, 16}, 9, {2, 1, 1}}}));
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  const ops::Window& window = shapes.window;
  CAPTURE(shapes.input, write);

  Trial trial;
  const Shape weight_shape{shapes.channels, window.size, window.size, shapes.input[3]};
  const ops::Operand input = trial.input(shapes.input);
  const ops::Operand above = trial.sparse_input(slid(shapes.input, window, shapes.channels), 0.1);
  trial.check(
      {ops::ConvolutionInputGradient{above, trial.input(weight_shape), trial.output(shapes.input),
                                     window, write == Write::kAdd ? input : ops::Operand()},
       ops::ConvolutionWeightGradient{input, above, trial.output(weight_shape, write),
                                      trial.output({shapes.channels}, write), window, write}});
}

TEST_CASE("max pooling, and its gradient") {
  const Shape shape = GENERATE(
      values<Shape>({{1, 3, 3, 1}, {3, 7, 10, 19}, {2, 4, 6, 19}, {2, 5, 6, 18}, {9, 12, 12, 32}}));
  const ops::Window window =
      GENERATE(values<ops::Window>({{2, 2, 0}, {3, 2, 1}, {2, 1, 0}, {2, 3, 0}, {3, 3, 0}}));
  const bool ties = GENERATE(false, true);
  CAPTURE(shape, window.size, window.stride, ties);

  Trial trial;
  const ops::Operand input =
      ties ? trial.whole_numbers(shape, 3, DataType::kFloat32) : trial.input(shape, -2, -1);
  const ops::Operand output = trial.output(slid(shape, window, shape[3]));
  trial.check({ops::MaxPool{input, output, window},
               ops::MaxPoolGradient{input, output, trial.input(output.shape), trial.output(shape),
                                    window}});
}

TEST_CASE("max pooling in a window of more places than bfloat16 can count") {
  const Shape shape{2, 19, 19, 8};
  const ops::Window window{GENERATE(18, 19)};
  Trial trial;
  const ops::Operand input = trial.input(shape);
  const ops::Operand output = trial.output(slid(shape, window, shape[3]));
  trial.check({ops::MaxPool{input, output, window},
               ops::MaxPoolGradient{input, output, trial.input(output.shape), trial.output(shape),
                                    window}});
}

TEST_CASE("max pooling passes a NaN on") {
  std::vector<double> values{1, 2, 3, 4};
  values[GENERATE(0, 1, 3)] = NAN;
  Trial trial;
  const ops::MaxPool op{trial.exactly({1, 2, 2, 1}, values), trial.input({1, 1, 1, 1}), {2, 2}};
  for_each_device(
      [&](Device& device) { CHECK(std::isnan(trial.run(device, {op})[op.output.slot][0])); });
}

TEST_CASE("average pooling, and its gradient") {
  const ops::AverageWindow window =
      GENERATE(values<ops::AverageWindow>({{{2, 2}, {2, 2}}, {{3, 2, 1}, {3, 2, 1}}, {{7}, {9}}}));
  const std::int64_t channels = GENERATE(1, 16, 35);
  const Shape image{3, 7, 9, channels};
  const Shape pooled{3, window.rows.positions(7), window.columns.positions(9), channels};
  CAPTURE(pooled);
  Trial trial;
  trial.check({ops::AveragePool{trial.input(image), trial.output(pooled), window},
               ops::AveragePoolGradient{trial.input(pooled), trial.output(image), window}});
}

TEST_CASE("upsampling, and its gradient") {
  const bool bilinear = GENERATE(false, true);
  const std::int64_t factor = GENERATE(1, 2, 3, 4);
  const Shape small = GENERATE(values<Shape>({{2, 3, 5, 35}, {3, 1, 4, 16}, {1, 4, 1, 1}}));
  const Shape large{small[0], small[1] * factor, small[2] * factor, small[3]};
  CAPTURE(bilinear, small, factor);
  Trial trial;
  trial.check({ops::Upsample{trial.input(small), trial.output(large), bilinear},
               ops::UpsampleGradient{trial.input(large), trial.output(small), bilinear}});
}

}  // namespace
}  // namespace halay::test
