#include <cmath>

#include "tests/conformance/devices.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

std::vector<Shape> odd_shapes() { return {{1, 1}, {3, 5}, {2, 67}, {9, 4099}}; }

TEST_CASE("add, also in place") {
  const Shape shape = GENERATE(from_range(odd_shapes()));
  Trial trial;
  const ops::Operand left = trial.input(shape);
  const ops::Operand right = trial.input(shape);
  trial.check({ops::Add{left, right, trial.output(shape)}, ops::Add{left, right, left}});
}

TEST_CASE("ReLU, and its gradient") {
  const Shape shape = GENERATE(from_range(odd_shapes()));
  Trial trial;
  const ops::Operand output = trial.output(shape);
  trial.check({ops::Relu{trial.input(shape), output},
               ops::ReluGradient{output, trial.input(shape), trial.output(shape)}},
              0);
}

TEST_CASE("a ReLU's gradient of a sum") {
  const Shape shape = GENERATE(from_range(odd_shapes()));
  Trial trial;
  trial.check({ops::ReluGradient{trial.input(shape), trial.input(shape), trial.output(shape),
                                 trial.input(shape)}});
}

TEST_CASE("ReLU passes a NaN on") {
  Trial trial;
  trial.check({ops::Relu{trial.exactly({1, 3}, {NAN, -1, 2}), trial.input({1, 3})}}, 0);
}

TEST_CASE("dropout") {
  const Shape shape = GENERATE(from_range(odd_shapes()));
  Trial trial;
  trial.check({ops::Dropout{trial.input(shape), trial.output(shape), 0.25F, 4},
               ops::Dropout{{}, trial.output(shape), 0.5F, 1}});
}

TEST_CASE("dropout drops its share, anew for each seed, step, layer and sample") {
  constexpr std::int64_t kElements = 40'000;
  for_each_device([](Device& device) {
    const auto mask = [&](const Frame& frame, std::uint64_t stream) {
      Trial trial;
      trial.frame = frame;
      const Shape shape{1, kElements};
      return trial.run(
          device, {ops::Dropout{trial.input(shape, 1, 2), trial.output(shape), 0.25F, stream}})[1];
    };
    const std::vector<double> first = mask({}, 0);
    const auto share_dropped_with = [&](const std::vector<double>& other) {
      double both = 0;
      for (std::size_t i = 0; i < first.size(); ++i) both += first[i] == 0 && other[i] == 0 ? 1 : 0;
      return both / kElements;
    };
    CHECK_THAT(share_dropped_with(first), WithinAbs(0.25, 0.01));
    for (const auto& other :
         {mask({.seed = 1}, 0), mask({.step = 2}, 0), mask({}, 1), mask({.first_sample = 1}, 0)}) {
      CHECK_THAT(share_dropped_with(other), WithinAbs(0.25 * 0.25, 0.005));
    }
  });
}

TEST_CASE("softmax cross-entropy") {
  const Shape shape = GENERATE(values<Shape>({{1, 1}, {7, 10}, {300, 3}, {9, 4001}}));
  const double spread = GENERATE(3.0, 300.0);
  const bool backward = GENERATE(false, true);
  CAPTURE(shape, spread, backward);
  Trial trial;
  trial.check({ops::SoftmaxCrossEntropy{trial.input(shape, -spread, spread),
                                        trial.whole_numbers({shape[0]}, shape[1]),
                                        trial.exactly({2}, {0.5, 2}, DataType::kFloat64),
                                        backward ? trial.output(shape) : ops::Operand()}});
}

TEST_CASE("softmax cross-entropy with smoothed labels") {
  const std::int64_t classes = GENERATE(3, 19, 600);
  ops::LabelSmoothing smoothing{0.2F};
  const bool by_class = GENERATE(false, true);
  for (std::int64_t c = 0; by_class && c < classes; ++c)
    smoothing.class_weights.push_back(0.5F + static_cast<float>(c % 4));
  CAPTURE(classes, by_class);
  Trial trial;
  trial.check({ops::SoftmaxCrossEntropy{
      trial.input({4, classes}), trial.exactly({4}, {2, 0, -100, 1}, DataType::kInt32),
      trial.exactly({2}, {0.5, 2}, DataType::kFloat64), trial.output({4, classes}),
      trial.exactly({4}, {2.5, 0.5, 0, 1.5}), smoothing}});
}

TEST_CASE("of equal logits, the first is the answer") {
  Trial trial;
  trial.check({ops::SoftmaxCrossEntropy{trial.whole_numbers({50, 70}, 2, DataType::kFloat32),
                                        trial.whole_numbers({50}, 2),
                                        trial.exactly({2}, {0, 0}, DataType::kFloat64)}});
}

TEST_CASE("a logit that is NaN makes the loss NaN") {
  const double label = GENERATE(0.0, 1.0, 2.0);
  Trial trial;
  const ops::SoftmaxCrossEntropy op{trial.exactly({1, 3}, {1, NAN, 2}),
                                    trial.exactly({1}, {label}, DataType::kInt32),
                                    trial.exactly({2}, {0, 0}, DataType::kFloat64)};
  for_each_device(
      [&](Device& device) { CHECK(std::isnan(trial.run(device, {op})[op.totals.slot][0])); });
}

TEST_CASE("squared error") {
  const std::int64_t rows = GENERATE(1, 7, 3000);
  const bool backward = GENERATE(false, true);
  Trial trial;
  trial.check({ops::SquaredError{trial.input({rows, 1}), trial.input({rows}, 0, 50),
                                 trial.exactly({2}, {0.5, 2}, DataType::kFloat64),
                                 backward ? trial.output({rows, 1}) : ops::Operand()}});
}

TEST_CASE(
    "losses with a weight for each term or each sample, and a masked target that is invalid") {
  const bool by_sample = GENERATE(false, true);
  Trial trial;
  const ops::Operand weights =
      by_sample ? trial.exactly({3, 1}, {0.5, 0, 2}) : trial.exactly({3, 2}, {0.5, 1, 0, 0, 3, 0});
  const auto totals = [&] { return trial.exactly({2}, {0.5, 2}, DataType::kFloat64); };
  const std::vector<double> with_holes{1, 2, NAN, NAN, 0, 4};
  trial.check(
      {ops::SoftmaxCrossEntropy{trial.input({6, 5}),
                                trial.exactly({6}, {1, 2, -100, 1e9, 0, 4}, DataType::kInt32),
                                totals(), trial.output({6, 5}), weights},
       ops::SquaredError{trial.input({3, 2}), trial.exactly({3, 2}, with_holes), totals(),
                         trial.output({3, 2}), weights},
       ops::ReduceLoss{trial.exactly({3, 2}, with_holes), totals(), trial.input({3, 2, 4}),
                       weights},
       ops::ReduceLoss{trial.input({3, 2}), totals()}});
}

TEST_CASE("casts") {
  Trial trial;
  const auto ids = [&] { return trial.whole_numbers({5}, 9); };
  trial.check(
      {ops::Cast{trial.exactly({5}, {7, 2.5, -0.5, 3e9, NAN}), ids()},
       ops::Cast{trial.exactly({5}, {0, 16777217, -100, 0x1p32, 1}, DataType::kInt64), ids()},
       ops::Cast{trial.exactly({5}, {0, 1, 2, 128, 255}, DataType::kUint8), ids()},
       ops::Cast{trial.exactly({2}, {0, 255}, DataType::kUint8), trial.output({2})},
       ops::Cast{trial.exactly({2}, {-3, 70000}, DataType::kInt32), trial.output({2})}},
      0);
}

TEST_CASE("arithmetic, which passes a NaN on, and filling") {
  const auto function = static_cast<ops::Arithmetic::Function>(GENERATE(range(0, 10)));
  CAPTURE(function);
  Trial trial;
  const ops::Operand in_place = trial.input({67}, -3, 3);
  trial.check({ops::Arithmetic{function, trial.input({5001}, -3, 3), trial.input({5001}, 0.5, 2),
                               trial.output({5001})},
               ops::Arithmetic{function, in_place, {}, in_place, 0.75F},
               ops::Arithmetic{function, trial.exactly({2}, {NAN, 1}), {}, trial.input({2}), 2},
               ops::Fill{trial.output({67}), 1.5F}});
}

TEST_CASE("finding the first value that is not finite") {
  const double planted = GENERATE(as<double>(), 3e38, NAN, -INFINITY);
  const std::int64_t place = GENERATE(0, 20'001, 40'002);
  const double before = GENERATE(1.0, 1e9);
  std::vector<double> values(40'003, 1);
  values[place] = values.back() = planted;
  Trial trial;
  const ops::FindNonFinite op{trial.exactly({40'003}, values),
                              trial.exactly({1}, {before}, DataType::kFloat64), 70};
  const double expected =
      std::isfinite(planted) ? before : std::min(before, static_cast<double>(70 + place));
  for_each_device(
      [&](Device& device) { CHECK(trial.run(device, {op})[op.first.slot][0] == expected); });
}

TEST_CASE("moving average") {
  const Shape shape{GENERATE(1, 67, 40'001)};
  Trial trial;
  trial.check({ops::MovingAverage{trial.input(shape), trial.input(shape), 0.9}});
}

}  // namespace
}  // namespace halay::test
