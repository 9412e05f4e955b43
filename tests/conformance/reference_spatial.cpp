#include <cmath>

#include "tests/conformance/reference_ops.h"

namespace halay::test::reference {
namespace {

/// Calls `body(input pixel, output pixel, tap)` for each tap (a position in the window) that lies
/// inside the image. The taps of one output pixel come in row-major order.
template <class Body>
void for_each_tap(const Shape& input, const Shape& output, const ops::Window& window,
                  const Body& body) {
  for (Index pixel = 0; pixel < output[0] * output[1] * output[2]; ++pixel) {
    const Index image = pixel / (output[1] * output[2]);
    for (Index tap = 0; tap < window.size * window.size; ++tap) {
      const Index y =
          pixel / output[2] % output[1] * window.stride - window.padding + tap / window.size;
      const Index x = pixel % output[2] * window.stride - window.padding + tap % window.size;
      if (y < 0 || y >= input[1] || x < 0 || x >= input[2]) continue;
      body((image * input[1] + y) * input[2] + x, pixel, tap);
    }
  }
}

/// Calls `body(input index, weight index, output index)` for each product of a convolution.
template <class Body>
void for_each_product(const Shape& input, const Shape& output, const ops::Window& window,
                      const Body& body) {
  const Index taps = window.size * window.size;
  for_each_tap(input, output, window, [&](Index from, Index to, Index tap) {
    for (Index k = 0; k < output[3]; ++k) {
      for (Index c = 0; c < input[3]; ++c) {
        body(from * input[3] + c, (k * taps + tap) * input[3] + c, to * output[3] + k);
      }
    }
  });
}

/// Returns the index of the largest input in each output element's window. The first wins a tie.
template <class Op>
std::vector<Index> winners(const Op& op, const double* input) {
  const Index channels = op.input.shape[3];
  std::vector<Index> best(op.output.elements(), -1);
  for_each_tap(op.input.shape, op.output.shape, op.window, [&](Index from, Index to, Index) {
    for (Index c = 0; c < channels; ++c) {
      Index& winner = best[to * channels + c];
      if (winner < 0 || input[from * channels + c] > input[winner]) winner = from * channels + c;
    }
  });
  return best;
}

}  // namespace

void compute(const ops::Convolution& op, const Call& call) {
  const double* input = call[op.input];
  const double* weight = call[op.weight];
  double* output = call.result(op.output);
  for_each_product(op.input.shape, op.output.shape, op.window,
                   [&](Index x, Index w, Index y) { output[y] += input[x] * weight[w]; });
  for (Index y = 0; y < op.output.elements(); ++y) {
    if (op.bias.present()) output[y] += call[op.bias][y % op.bias.elements()];
    if (op.relu && output[y] < 0) output[y] = 0;
  }
}

void compute(const ops::ConvolutionInputGradient& op, const Call& call) {
  const double* above = call[op.output_gradient];
  const double* weight = call[op.weight];
  double* gradient = call.result(op.input_gradient);
  for_each_product(op.input_gradient.shape, op.output_gradient.shape, op.window,
                   [&](Index x, Index w, Index y) { gradient[x] += above[y] * weight[w]; });
  for (Index x = 0; op.gate.present() && x < op.gate.elements(); ++x) {
    if (call[op.gate][x] <= 0) gradient[x] = 0;
  }
}

void compute(const ops::ConvolutionWeightGradient& op, const Call& call) {
  const double* above = call[op.output_gradient];
  const double* input = call[op.input];
  double* gradient = call.result(op.weight_gradient, op.write);
  for_each_product(op.input.shape, op.output_gradient.shape, op.window,
                   [&](Index x, Index w, Index y) { gradient[w] += above[y] * input[x]; });
  double* bias = call.result(op.bias_gradient, op.write);
  for (Index y = 0; bias != nullptr && y < op.output_gradient.elements(); ++y) {
    bias[y % op.bias_gradient.elements()] += above[y];
  }
}

void compute(const ops::MaxPool& op, const Call& call) {
  const std::vector<Index> best = winners(op, call[op.input]);
  for (std::size_t y = 0; y < best.size(); ++y) call[op.output][y] = call[op.input][best[y]];
}

void compute(const ops::MaxPoolGradient& op, const Call& call) {
  const std::vector<Index> best = winners(op, call[op.input]);
  double* gradient = call.result(op.input_gradient);
  for (std::size_t y = 0; y < best.size(); ++y) gradient[best[y]] += call[op.output_gradient][y];
}

/// Calls `body(image index, pooled index, weight)` for each pixel of each window.
template <class Body>
static void for_each_averaged(const Shape& image, const Shape& pooled,
                              const ops::AverageWindow& window, const Body& body) {
  const Index taps = window.rows.size * window.columns.size;
  for (Index out = 0; out < element_count(pooled); ++out) {
    const Index pixel = out / image[3];
    for (Index tap = 0; tap < taps; ++tap) {
      const Index y = pixel / pooled[2] % pooled[1] * window.rows.stride - window.rows.padding +
                      tap / window.columns.size;
      const Index x = pixel % pooled[2] * window.columns.stride - window.columns.padding +
                      tap % window.columns.size;
      if (y < 0 || y >= image[1] || x < 0 || x >= image[2]) continue;
      const Index sample = pixel / (pooled[1] * pooled[2]);
      body(((sample * image[1] + y) * image[2] + x) * image[3] + out % image[3], out,
           1 / static_cast<double>(taps));
    }
  }
}

void compute(const ops::AveragePool& op, const Call& call) {
  double* output = call.result(op.output);
  for_each_averaged(
      op.input.shape, op.output.shape, op.window,
      [&](Index in, Index out, double weight) { output[out] += weight * call[op.input][in]; });
}

void compute(const ops::AveragePoolGradient& op, const Call& call) {
  double* gradient = call.result(op.input_gradient);
  for_each_averaged(op.input_gradient.shape, op.output_gradient.shape, op.window,
                    [&](Index in, Index out, double weight) {
                      gradient[in] += weight * call[op.output_gradient][out];
                    });
}

/// Calls `body(small index, large index, weight)` for the four pixels around each large one.
template <class Body>
static void for_each_interpolated(const Shape& small, const Shape& large, bool bilinear,
                                  const Body& body) {
  const Index factor = large[1] / small[1];
  const auto neighbour = [&](Index at, Index extent, bool after) {
    const double place =
        bilinear
            ? std::max((static_cast<double>(at) + 0.5) / static_cast<double>(factor) - 0.5, 0.0)
            : std::floor(static_cast<double>(at) / static_cast<double>(factor));
    const double fraction = place - std::floor(place);
    return std::pair(std::min(static_cast<Index>(place) + (after ? 1 : 0), extent - 1),
                     after ? fraction : 1 - fraction);
  };
  for (Index out = 0; out < element_count(large); ++out) {
    const Index pixel = out / large[3];
    for (const int corner : {0, 1, 2, 3}) {
      const auto [y, down] = neighbour(pixel / large[2] % large[1], small[1], corner > 1);
      const auto [x, across] = neighbour(pixel % large[2], small[2], corner % 2 == 1);
      const Index sample = pixel / (large[1] * large[2]);
      body(((sample * small[1] + y) * small[2] + x) * small[3] + out % small[3], out,
           down * across);
    }
  }
}

void compute(const ops::Upsample& op, const Call& call) {
  double* output = call.result(op.output);
  for_each_interpolated(
      op.input.shape, op.output.shape, op.bilinear,
      [&](Index in, Index out, double weight) { output[out] += weight * call[op.input][in]; });
}

void compute(const ops::UpsampleGradient& op, const Call& call) {
  double* gradient = call.result(op.input_gradient);
  for_each_interpolated(op.input_gradient.shape, op.output_gradient.shape, op.bilinear,
                        [&](Index in, Index out, double weight) {
                          gradient[in] += weight * call[op.output_gradient][out];
                        });
}

}  // namespace halay::test::reference
