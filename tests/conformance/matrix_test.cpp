#include <cmath>

#include "tests/conformance/devices.h"
#include "tests/conformance/trial.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using ops::Write;

TEST_CASE("matrix product", "[products]") {
  const Shape sizes = GENERATE(values<Shape>({{1, 1, 1},
                                              {5, 3, 7},
                                              {6, 6, 6},
                                              {1, 40, 33},
                                              {33, 1, 40},
                                              {40, 33, 1},
                                              {67, 130, 301},
                                              {20, 441, 263},
                                              {101, 17, 33}}));
  const bool transpose_left = GENERATE(false, true);
  const bool transpose_right = GENERATE(false, true);
  const bool bias = GENERATE(false, true);
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  CAPTURE(sizes, transpose_left, transpose_right, bias, write);
  const std::int64_t rows = sizes[0];
  const std::int64_t columns = sizes[1];
  const std::int64_t depth = sizes[2];

  Trial trial;
  trial.check({ops::MatrixProduct{
      trial.input(transpose_left ? Shape{depth, rows} : Shape{rows, depth}),
      trial.input(transpose_right ? Shape{columns, depth} : Shape{depth, columns}),
      bias ? trial.input({columns}) : ops::Operand(), trial.output({rows, columns}, write),
      transpose_left, transpose_right, write}});
}

TEST_CASE("matrix product with a factor that is mostly zeros") {
  if (is_gpu()) return;  // Only a CPU has kernels for it.
  const Shape sizes = GENERATE(values<Shape>({{9, 272, 101}, {131, 256, 19}, {272, 21, 101}}));
  const bool is_right = sizes[0] > sizes[1];
  const bool transpose_left = is_right || GENERATE(false, true);
  const bool transpose_right = GENERATE(false, true);
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  CAPTURE(sizes, transpose_left, transpose_right, write);
  const std::int64_t rows = sizes[0];
  const std::int64_t columns = sizes[1];
  const std::int64_t depth = sizes[2];

  Trial trial;
  trial.check({ops::MatrixProduct{
      trial.sparse_input(transpose_left ? Shape{depth, rows} : Shape{rows, depth},
                         is_right ? 1 : 0.2),
      trial.sparse_input(transpose_right ? Shape{columns, depth} : Shape{depth, columns},
                         is_right ? 0.2 : 1),
      write == Write::kReplace && !is_right ? trial.input({columns}) : ops::Operand(),
      trial.output({rows, columns}, write), transpose_left, transpose_right, write}});
}

TEST_CASE("a NaN among zeros reaches the product") {
  std::vector<double> left(std::size_t{8} * 32);
  left[33] = NAN;
  Trial trial;
  trial.check({ops::MatrixProduct{.left = trial.exactly({8, 32}, left),
                                  .right = trial.input({32, 256}),
                                  .bias = trial.input({256}),
                                  .product = trial.output({8, 256})}});
}

TEST_CASE("matrix product in groups", "[products]") {
  const Shape sizes = GENERATE(values<Shape>({{1, 1, 1}, {5, 3, 7}, {8, 32, 16}, {21, 67, 69}}));
  const std::int64_t groups = GENERATE(2, 3);
  const bool transpose_left = GENERATE(false, true);
  const bool transpose_right = GENERATE(false, true);
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  CAPTURE(sizes, groups, transpose_left, transpose_right, write);
  const std::int64_t rows = sizes[0];
  const std::int64_t columns = sizes[1];
  const std::int64_t depth = sizes[2];
  Shape right = transpose_right ? Shape{columns, depth} : Shape{depth, columns};
  Shape product{rows, columns};
  right[transpose_left ? 1 : 0] *= groups;
  product[transpose_left ? 0 : 1] *= groups;

  Trial trial;
  trial.check({ops::MatrixProduct{
      .left =
          trial.input(transpose_left ? Shape{depth, groups * rows} : Shape{rows, groups * depth}),
      .right = trial.input(right),
      .bias = !transpose_left && transpose_right ? trial.input({product[1]}) : ops::Operand(),
      .product = trial.output(product, write),
      .transpose_left = transpose_left,
      .transpose_right = transpose_right,
      .write = write,
      .groups = groups}});
}

TEST_CASE("matrix product with an activation", "[products]") {
  const Shape sizes = GENERATE(values<Shape>({{5, 3, 7}, {24, 128, 40}, {30, 40, 16}}));
  const bool relu = GENERATE(false, true);
  const bool bias = GENERATE(false, true);
  CAPTURE(sizes, relu, bias);
  const Shape result{sizes[0], sizes[1]};
  Trial trial;
  trial.check({ops::MatrixProduct{.left = trial.input({sizes[0], sizes[2]}),
                                  .right = trial.input({sizes[1], sizes[2]}),
                                  .bias = bias ? trial.input({sizes[1]}) : ops::Operand(),
                                  .product = trial.output(result),
                                  .transpose_right = true,
                                  .relu = relu,
                                  .gelu = relu ? ops::Operand() : trial.output(result)}});
}

TEST_CASE("sum of rows") {
  const Shape shape =
      GENERATE(values<Shape>({{1, 1}, {7, 3}, {1, 70}, {900, 37}, {40, 1030}, {700, 136}}));
  const Write write = GENERATE(Write::kReplace, Write::kAdd);
  CAPTURE(shape, write);
  Trial trial;
  trial.check({ops::SumRows{trial.input(shape), trial.output({shape[1]}, write), write}});
}

TEST_CASE("transpose") {
  const Shape shape =
      GENERATE(values<Shape>({{1, 2, 3}, {3, 49, 64}, {2, 33, 5}, {20, 64, 49}, {2, 70, 131}}));
  CAPTURE(shape);
  Trial trial;
  trial.check({ops::Transpose{trial.input(shape), trial.output({shape[0], shape[2], shape[1]})}},
              0);
}

}  // namespace
}  // namespace halay::test
