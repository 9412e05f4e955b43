#include <cmath>

#include "tests/conformance/trial.h"
#include "tests/support/catch.h"

// In bfloat16, these cases have shapes that a GPU runs as cuDNN graphs. test_gpu_cudnn.py checks
// that it does.
namespace halay::test {
namespace {

using ops::Operand;
using ops::Write;

TEST_CASE("convolutions with aligned and padded channels, and a first layer",
          "[products][graphs]") {
  const std::int64_t channels = GENERATE(3, 10, 16);
  const std::int64_t outputs = channels == 10 ? 13 : 24;
  const ops::Window window = GENERATE(values<ops::Window>({{3, 1, 1}, {3, 2, 0}}));
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  const bool fused = write == Write::kAdd;
  CAPTURE(channels, window.stride, write);
  const Shape image{2, 9, 7, channels};
  const Shape filters{outputs, window.size, window.size, channels};
  const Shape result{2, window.positions(9), window.positions(7), outputs};
  Trial trial;
  const Operand input = trial.input(image);
  const Operand weight = trial.input(filters);
  const Operand above = trial.input(result);
  const auto if_fused = [&](const Operand& operand) { return fused ? operand : Operand(); };
  std::vector<ops::Op> ops{
      ops::Convolution{input, weight, if_fused(trial.input({outputs})), trial.output(result),
                       window, fused},
      ops::ConvolutionWeightGradient{input, above, trial.output(filters, write),
                                     if_fused(trial.output({outputs}, write)), window, write}};
  // A first layer needs no input gradient. A gate is a ReLU's output, so it has exact zeros.
  if (channels > 3) {
    ops.emplace_back(
        ops::ConvolutionInputGradient{above, weight, trial.output(image), window,
                                      if_fused(trial.whole_numbers(image, 2, DataType::kFloat32))});
  }
  fused&& window.stride == 1 ? trial.check_each_storage(ops, 2e-5) : trial.check(ops, 2e-5);
}

TEST_CASE("batch norm with aligned channels", "[graphs]") {
  const Shape shape = GENERATE(values<Shape>({{3, 5, 4, 16}, {9, 24}}));
  const bool fused = GENERATE(false, true);
  const Write write = fused ? Write::kAdd : Write::kReplace;
  CAPTURE(shape, fused);
  const Shape channels{shape.back()};
  Trial trial;
  // A large epsilon shows whether it arrives.
  const ops::BatchNorm forward{trial.input(shape, 2, 5),
                               trial.input(channels),
                               trial.input(channels),
                               Operand(),
                               trial.output(shape),
                               trial.output(channels),
                               trial.output(channels),
                               0.25,
                               fused ? trial.input(shape) : Operand(),
                               fused};
  trial.check_each_storage(
      {forward, ops::BatchNormGradient{forward.input, forward.scale, forward.mean,
                                       forward.inverse_deviation, trial.input(shape), Operand(),
                                       trial.output(shape), trial.output(channels, write),
                                       trial.output(channels, write), forward.epsilon, write}},
      1e-5);
}

TEST_CASE("layer norm and RMS norm with aligned rows, with and without a shift", "[graphs]") {
  const bool centres = GENERATE(false, true);
  const bool shifts = GENERATE(false, true);
  const Write write = centres == shifts ? Write::kAdd : Write::kReplace;
  CAPTURE(centres, shifts);
  const Shape shape{2, 5, 64};
  Trial trial;
  const ops::LayerNorm forward{trial.input(shape, 1, 3),
                               trial.input({64}),
                               shifts ? trial.input({64}) : Operand(),
                               trial.output(shape),
                               centres ? trial.output({10}) : Operand(),
                               trial.output({10}),
                               0.25};
  trial.check_each_storage(
      {forward,
       ops::LayerNormGradient{forward.input, forward.scale, forward.mean, forward.inverse_deviation,
                              trial.input(shape), trial.output(shape), trial.output({64}, write),
                              shifts ? trial.output({64}, write) : Operand(), write}},
      2e-6);
}

void check_both_ways(Trial& trial, const ops::AttentionInputs& in, double tolerance = 2e-6) {
  const Shape shape{in.samples(), in.queries(), in.heads * in.head_size};
  const ops::Attention forward{in, trial.output(shape),
                               trial.output({in.samples(), in.heads, in.queries()})};
  const Operand by_query = trial.output(in.query.shape);
  const auto by = [&](const Operand& input) {
    return input.slot == in.query.slot ? by_query : trial.output(input.shape);
  };
  trial.check(
      {forward, ops::AttentionGradient{in, forward.output, forward.log_sum_exp, trial.input(shape),
                                       by_query, by(in.key), by(in.value)}},
      tolerance);
}

/// The heads start at `column`, and 8 columns of each row belong to no head.
void check_packed(std::int64_t column, std::int64_t key_heads, bool causal) {
  CAPTURE(column, key_heads, causal);
  constexpr std::int64_t kSize = 16;
  Trial trial;
  const Operand packed = trial.input({2, 37, (4 + 2 * key_heads) * kSize + 8});
  check_both_ways(trial, {.query = packed,
                          .key = packed,
                          .value = packed,
                          .query_column = column,
                          .key_column = column + 4 * kSize,
                          .value_column = column + (4 + key_heads) * kSize,
                          .heads = 4,
                          .key_heads = key_heads,
                          .head_size = kSize,
                          .scale = 0.5F,
                          .causal = causal});
}

TEST_CASE("attention on one packed tensor, also with grouped heads", "[products][graphs]") {
  const std::int64_t key_heads = GENERATE(4, 2);
  check_packed(8, key_heads, GENERATE(false, true));
}

TEST_CASE("attention on heads that are not aligned", "[products]") { check_packed(4, 4, true); }

TEST_CASE("causal attention with as many queries as keys, at a later position", "[products]") {
  const Shape shape{2, 9, 16};
  Trial trial;
  trial.frame.position = 3;
  trial.check({ops::Attention{{.query = trial.input(shape),
                               .key = trial.input(shape),
                               .value = trial.input(shape),
                               .head_size = 16,
                               .causal = true},
                              trial.output(shape),
                              trial.output({2, 1, 9})}});
}

// A kernel that fills a tile with keys of zeros must mask them, or exp(0 + 120) overflows.
TEST_CASE("attention whose scores are all near -120", "[products][graphs]") {
  const std::int64_t steps = GENERATE(64, 192, 197);
  const bool causal = GENERATE(false, true);
  CAPTURE(steps, causal);
  constexpr std::int64_t kSize = 64;
  const Shape shape{1, steps, kSize};
  Trial trial;
  const auto starting_with = [&](double first) {
    std::vector<double> values(steps * kSize);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = i % kSize == 0 ? first : std::sin(first + static_cast<double>(i * i));
    return trial.exactly(shape, std::move(values));
  };
  // Such scores have a rounding error of 1e-5, which passes into their exponentials.
  check_both_ways(trial,
                  {.query = starting_with(960),
                   .key = starting_with(-1),
                   .value = trial.input(shape),
                   .head_size = kSize,
                   .scale = 0.125F,
                   .causal = causal},
                  2e-4);
}

}  // namespace
}  // namespace halay::test
