#include "core/backends/cuda/libraries.h"

namespace halay::cuda {
namespace {

struct Descriptors {
  TensorDescriptor input, output;
  Owned<cudnnPoolingDescriptor_t> pooling;

  Descriptors(const Shape& x, const Shape& y, const ops::Window& window, cudnnPoolingMode_t mode)
      : input(describe(x)),
        output(describe(y)),
        pooling(create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor,
                       "planning a pool")) {
    const int size = as_int(window.size);
    const int padding = as_int(window.padding);
    const int stride = as_int(window.stride);
    check(cudnnSetPooling2dDescriptor(pooling.get(), mode, CUDNN_PROPAGATE_NAN, size, size, padding,
                                      padding, stride, stride),
          "planning a pool");
  }
};

template <class Op>
Descriptors describe_max_pool(const Op& op, const Backend& backend) {
  const bool deterministic = backend.libraries.options().deterministic;
  return {op.input.shape, op.output.shape, op.window,
          deterministic ? CUDNN_POOLING_MAX_DETERMINISTIC : CUDNN_POOLING_MAX};
}

}  // namespace

Kernel compile(const ops::MaxPool& op, const Backend& backend) {
  return [=, d = describe_max_pool(op, backend)](const Frame& frame) {
    check(cudnnPoolingForward(backend.libraries.cudnn(), d.pooling.get(), &kOne, d.input.get(),
                              frame.at(op.input), &kZero, d.output.get(), frame.at(op.output)),
          "pooling");
  };
}

Kernel compile(const ops::MaxPoolGradient& op, const Backend& backend) {
  return [=, d = describe_max_pool(op, backend)](const Frame& frame) {
    check(cudnnPoolingBackward(backend.libraries.cudnn(), d.pooling.get(), &kOne, d.output.get(),
                               frame.at(op.output), d.output.get(), frame.at(op.output_gradient),
                               d.input.get(), frame.at(op.input), &kZero, d.input.get(),
                               frame.at(op.input_gradient)),
          "finding a pool's gradient");
  };
}

}  // namespace halay::cuda
