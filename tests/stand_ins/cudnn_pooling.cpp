#include <algorithm>
#include <cmath>

#include "tests/stand_ins/views.h"

using namespace halay::stand_in;

namespace {

using Tensor = cudnnTensorDescriptor_t;

struct Pooling {
  cudnnPoolingMode_t mode{};
  std::array<int, 2> window{}, padding{}, stride{};
  std::array<int, 4> output_size{};

  Pooling(cudnnPoolingDescriptor_t descriptor, Tensor input) {
    cudnnNanPropagation_t nans{};
    int axes = 0;
    check_real_cudnn(cudnnGetPoolingNdDescriptor(descriptor, 2, &mode, &nans, &axes, window.data(),
                                                 padding.data(), stride.data()));
    check_real_cudnn(cudnnGetPoolingNdForwardOutputDim(descriptor, input, 4, output_size.data()));
    require(nans == CUDNN_PROPAGATE_NAN, "pooling would hide a NaN");
  }

  bool is_max() const {
    return mode == CUDNN_POOLING_MAX || mode == CUDNN_POOLING_MAX_DETERMINISTIC;
  }

  /// Calls `body(at, inputs, weight)` for each window. `at` is the offset in y, `inputs` are the
  /// offsets in x without the padding, and `weight` is each input's weight in an average.
  template <class Body>
  void for_each_window(const View& x, const View& y, const Body& body) const {
    y.for_each([&](Index n, Index c, Index p, Index q) {
      std::vector<Index> inputs;
      for (Index tap = 0; tap < Index{window[0]} * window[1]; ++tap) {
        const Index h = p * stride[0] - padding[0] + tap / window[1];
        const Index w = q * stride[1] - padding[1] + tap % window[1];
        if (h >= 0 && h < x.size[2] && w >= 0 && w < x.size[3])
          inputs.push_back(x.offset(n, c, h, w));
      }
      const bool with_padding = mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
      body(y.offset(n, c, p, q), inputs,
           1.0 / (with_padding ? window[0] * window[1] : static_cast<int>(inputs.size())));
    });
  }
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t descriptor,
                                  const void* alpha, Tensor x_descriptor, const void* x_data,
                                  const void* beta, Tensor y_descriptor, void* y_data) {
  const Pooling pooling(descriptor, x_descriptor);
  const View x(x_descriptor, x_data, "x");
  const View y(y_descriptor, y_data, "y");
  if (y.size != pooling.output_size) return CUDNN_STATUS_BAD_PARAM;
  enqueue(handle->stream, [=, blend = Blend(alpha, beta)] {
    std::vector<double> results(y.elements(), pooling.is_max() ? -INFINITY : 0);
    pooling.for_each_window(x, y, [&](Index at, const std::vector<Index>& inputs, double weight) {
      for (const Index input : inputs) {
        const double value = x.data[input];
        if (!pooling.is_max()) results[at] += weight * value;
        if (pooling.is_max() && (value > results[at] || std::isnan(value))) results[at] = value;
      }
    });
    blend.into(y, results);
  });
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t descriptor,
                                   const void* alpha, Tensor y_descriptor, const void* y_data,
                                   Tensor dy_descriptor, const void* dy_data, Tensor x_descriptor,
                                   const void* x_data, const void* beta, Tensor dx_descriptor,
                                   void* dx_data) {
  const Pooling pooling(descriptor, x_descriptor);
  const View y(y_descriptor, y_data, "y");
  const View dy(dy_descriptor, dy_data, "dy");
  const View x(x_descriptor, x_data, "x");
  const View dx(dx_descriptor, dx_data, "dx");
  if (y.size != pooling.output_size || y.size != dy.size || x.size != dx.size ||
      y.stride != dy.stride || x.stride != dx.stride) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  enqueue(handle->stream, [=, blend = Blend(alpha, beta)] {
    std::vector<double> results(x.elements());
    pooling.for_each_window(x, y, [&](Index at, const std::vector<Index>& inputs, double weight) {
      for (const Index input : inputs) {
        if (pooling.is_max() && x.data[input] != y.data[at]) continue;
        results[input] += (pooling.is_max() ? 1 : weight) * dy.data[at];
        if (pooling.is_max()) break;
      }
    });
    blend.into(dx, results);
  });
  return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
