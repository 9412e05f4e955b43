#include <cmath>

#include "tests/conformance/devices.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

using ops::ActivationFunction;
using ops::Operand;
using ops::Write;

TEST_CASE("layer norm and RMS norm, and their gradients") {
  const Shape shape = GENERATE(values<Shape>({{1, 1, 5}, {3, 7, 37}, {2, 150, 64}, {1, 3, 768}}));
  const bool centres = GENERATE(false, true);
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  CAPTURE(shape, centres, write);
  Trial trial;
  const Shape rows{shape[0] * shape[1]};
  const Shape width{shape[2]};
  const ops::LayerNorm forward{trial.input(shape, 1, 3),
                               trial.input(width),
                               centres ? trial.input(width) : Operand(),
                               trial.output(shape),
                               centres ? trial.output(rows) : Operand(),
                               trial.output(rows),
                               1e-2};
  trial.check({forward, ops::LayerNormGradient{
                            forward.input, forward.scale, forward.mean, forward.inverse_deviation,
                            trial.input(shape), trial.output(shape), trial.output(width, write),
                            centres ? trial.output(width, write) : Operand(), write}});
}

TEST_CASE("activations, gated or not, and their gradients") {
  const ActivationFunction function =
      GENERATE(ActivationFunction::kGelu, ActivationFunction::kGeluTanh, ActivationFunction::kSilu,
               ActivationFunction::kSigmoid, ActivationFunction::kTanh);
  const double spread = GENERATE(0.01, 4.0, 200.0);
  const bool gated = GENERATE(false, true);
  CAPTURE(function, spread, gated);
  const Shape shape{7, 1301};
  Trial trial;
  const Operand input = trial.input(shape, -spread, spread);
  const Operand factor = gated ? trial.input(shape) : Operand();
  trial.check(
      {ops::Activation{function, input, factor, trial.output(shape)},
       ops::ActivationGradient{function, input, factor, trial.input(shape), trial.output(shape),
                               gated ? trial.output(shape) : Operand()}});
}

TEST_CASE("activations keep a NaN") {
  const ActivationFunction function =
      GENERATE(ActivationFunction::kGelu, ActivationFunction::kGeluTanh, ActivationFunction::kSilu,
               ActivationFunction::kSigmoid, ActivationFunction::kTanh);
  Trial trial;
  trial.check(
      {ops::Activation{function, trial.exactly({3}, {1, NAN, -1e6}), {}, trial.input({3})}});
}

TEST_CASE("rotary positions, also far into a sequence") {
  const std::int64_t half = GENERATE(1, 21, 128);
  const bool inverse = GENERATE(false, true);
  Trial trial;
  trial.frame.position = GENERATE(0, 100'000);
  CAPTURE(half, inverse, trial.frame.position);
  const Shape shape{2, 19, 6 * half};
  ops::Rotary op{trial.input(shape), trial.output(shape), {}, inverse};
  for (std::int64_t i = 0; i < half; ++i) op.frequencies.push_back(std::pow(0.93, i));
  trial.check({op});
}

struct AttentionSizes {
  std::int64_t steps, heads, key_heads, head_size;
};

void check_attention(Trial& trial, const ops::AttentionInputs& in, double tolerance = 2e-6) {
  const Shape output{in.samples(), in.queries(), in.heads * in.head_size};
  const ops::Attention forward{in, trial.output(output),
                               trial.output({in.samples(), in.heads, in.queries()})};
  const bool packed = in.query.slot == in.key.slot;
  const Operand by_query = trial.output(in.query.shape);
  trial.check(
      {forward, ops::AttentionGradient{in, forward.output, forward.log_sum_exp, trial.input(output),
                                       by_query, packed ? by_query : trial.output(in.key.shape),
                                       packed ? by_query : trial.output(in.value.shape)}},
      tolerance);
}

TEST_CASE("attention, and its gradient", "[products]") {
  const auto [steps, heads, key_heads, size] = GENERATE(values<AttentionSizes>({{2, 1, 1, 1},
                                                                                {7, 4, 2, 5},
                                                                                {64, 2, 2, 32},
                                                                                {33, 1, 1, 256},
                                                                                {133, 3, 1, 24},
                                                                                {197, 1, 1, 64}}));
  const bool causal = GENERATE(false, true);
  const bool extras = GENERATE(false, true);
  CAPTURE(steps, heads, key_heads, size, causal, extras);
  Trial trial;
  ops::AttentionInputs in{.heads = heads,
                          .key_heads = key_heads,
                          .head_size = size,
                          .scale = 2 / std::sqrt(static_cast<float>(size)),
                          .causal = causal};
  if (extras) {
    // The two spare columns must stay as they are.
    in.query = in.key = in.value = trial.input({2, steps, (heads + 2 * key_heads) * size + 2});
    in.query_column = 1;
    in.key_column = 1 + heads * size;
    in.value_column = 1 + (heads + key_heads) * size;
    in.mask = trial.whole_numbers({2, steps}, 3, DataType::kFloat32);
    in.dropout_rate = 0.25F;
    in.dropout_stream = 9;
  } else {
    in.query = trial.input({2, steps, heads * size});
    in.key = trial.input({2, steps, key_heads * size});
    in.value = trial.input({2, steps, key_heads * size});
  }
  check_attention(trial, in);
}

TEST_CASE("attention gives zeros to a query that sees no key", "[products]") {
  Trial trial;
  check_attention(trial, {.query = trial.input({2, 3, 4}),
                          .key = trial.input({2, 3, 4}),
                          .value = trial.input({2, 3, 4}),
                          .mask = trial.exactly({2, 3}, {0, 1, 1, 0, 0, 0}),
                          .head_size = 4,
                          .causal = true});
}

TEST_CASE("attention with scores beyond the range of float32's exponential") {
  // The keys' common part cancels in the queries' gradient, which bfloat16 is too coarse for.
  if (multiplies_in_bfloat16()) return;
  const double key = GENERATE(-4.0, 4.0);
  const Shape shape{1, 64, 8};
  Trial trial;
  // Scores near 130 have a rounding error of 1e-5, which passes into their exponentials.
  check_attention(trial,
                  {.query = trial.input(shape, 3.5, 4.5),
                   .key = trial.input(shape, key - 0.5, key + 0.5),
                   .value = trial.input(shape),
                   .head_size = 8,
                   .causal = true},
                  2e-4);
}

TEST_CASE("attention with scores that one column moves beyond that range", "[products]") {
  const double key = GENERATE(-0.25, 0.25);
  const Shape shape{1, 64, 8};
  Trial trial;
  const auto with_first_column = [&](double first, std::uint64_t seed) {
    std::vector<double> values(element_count(shape));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = i % 8 == 0 ? first : 2 * test_random(seed).uniform(i) - 1;
    return trial.exactly(shape, values);
  };
  check_attention(trial,
                  {.query = with_first_column(512, 1),
                   .key = with_first_column(key, 2),
                   .value = trial.input(shape),
                   .head_size = 8,
                   .causal = true},
                  2e-4);
}

TEST_CASE("attention against a cache reads no later key", "[products]") {
  const std::int64_t queries = GENERATE(1, 4, 70);
  Trial trial;
  trial.frame.position = GENERATE(0, 45);
  CAPTURE(queries, trial.frame.position);
  const Shape filled{1, trial.frame.position + queries, 24};
  const Shape cache{1, 150, 24};
  const ops::AttentionInputs in{.query = trial.input({1, queries, 48}),
                                .key = trial.output(cache),
                                .value = trial.output(cache),
                                .heads = 4,
                                .key_heads = 2,
                                .head_size = 12,
                                .causal = true};
  const auto fill = [&](const Operand& tensor) {
    return ops::CopyRows{.input = trial.input(filled),
                         .output = tensor,
                         .samples = 1,
                         .width = element_count(filled)};
  };
  trial.check({fill(in.key), fill(in.value),
               ops::Attention{in, trial.output(in.query.shape), trial.output({1, 4, queries})}});
}

}  // namespace

}  // namespace halay::test
