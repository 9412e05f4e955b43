#include <array>

#include "core/backends/cuda/libraries.h"

namespace halay::cuda {
namespace {

constexpr std::string_view kPlanning = "planning a convolution";
constexpr std::size_t kWorkspaceLimitBytes = std::size_t{1} << 30;

/// Each pass needs its own descriptors, because each may choose a different math type.
struct Descriptors {
  TensorDescriptor input, output;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> convolution;

  Descriptors(const Shape& x, const Shape& w, const Shape& y, const ops::Window& window)
      : input(describe(x)),
        output(describe(y)),
        weight(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor, kPlanning)),
        convolution(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor,
                           kPlanning)) {
    check(cudnnSetFilter4dDescriptor(weight.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC,
                                     as_int(w[0]), as_int(w[3]), as_int(w[1]), as_int(w[2])),
          kPlanning);
    const int padding = as_int(window.padding);
    const int stride = as_int(window.stride);
    check(cudnnSetConvolution2dDescriptor(convolution.get(), padding, padding, stride, stride, 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          kPlanning);
  }
};

template <class Algorithm>
struct Choice {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Scratch<std::byte> workspace;
};

/// Picks the first acceptable algorithm in cuDNN's heuristic ranking. Timing the candidates instead
/// would make runs differ. `rank` and `measure` are the cuDNN calls that list one pass's algorithms
/// and give their workspace sizes. Both take the descriptors a, b and c.
template <class A, class B, class C, class Entry, class Algorithm>
Choice<Algorithm> choose(cudnnStatus_t (*rank)(cudnnHandle_t, A*, B*, cudnnConvolutionDescriptor_t,
                                               C*, int, int*, Entry*),
                         cudnnStatus_t (*measure)(cudnnHandle_t, A*, B*,
                                                  cudnnConvolutionDescriptor_t, C*, Algorithm,
                                                  std::size_t*),
                         A* a, B* b, cudnnConvolutionDescriptor_t convolution, C* c,
                         const Backend& backend) {
  cudnnHandle_t handle = backend.libraries.cudnn();
  const GpuOptions& options = backend.libraries.options();
  // cuDNN's default math allows TF32; only FMA math is true float32.
  check(
      cudnnSetConvolutionMathType(convolution, options.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH),
      kPlanning);
  std::array<Entry, 32> entries{};
  int count = 0;
  check(
      rank(handle, a, b, convolution, c, static_cast<int>(entries.size()), &count, entries.data()),
      kPlanning);

  for (const Entry& entry : std::span(entries).first(count)) {
    if (entry.status != CUDNN_STATUS_SUCCESS) continue;
    if (options.deterministic && entry.determinism != CUDNN_DETERMINISTIC) continue;
    // This math type would convert the data to float16.
    if (entry.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) continue;
    if (options.tf32) check(cudnnSetConvolutionMathType(convolution, entry.mathType), kPlanning);
    std::size_t bytes = 0;
    if (measure(handle, a, b, convolution, c, entry.algo, &bytes) != CUDNN_STATUS_SUCCESS) continue;
    if (bytes > kWorkspaceLimitBytes) continue;
    return {entry.algo, bytes, WorkspaceClaim(backend.workspace).take(bytes)};
  }
  throw DeviceError(
      "cuDNN has no fitting algorithm for a convolution; raise --accumulate, or try "
      "--no-deterministic");
}

}  // namespace

Kernel compile(const ops::Convolution& op, const Backend& backend) {
  const Descriptors d(op.input.shape, op.weight.shape, op.output.shape, op.window);
  const auto choice =
      choose(cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
             d.input.get(), d.weight.get(), d.convolution.get(), d.output.get(), backend);
  return [=](const Frame& frame) {
    check(cudnnConvolutionForward(
              backend.libraries.cudnn(), &kOne, d.input.get(), frame.at(op.input), d.weight.get(),
              frame.at(op.weight), d.convolution.get(), choice.algorithm, choice.workspace.get(),
              choice.workspace_bytes, &kZero, d.output.get(), frame.at(op.output)),
          "convolving");
    add_bias(op.bias, op.output, op.relu, frame, backend.stream);
  };
}

Kernel compile(const ops::ConvolutionInputGradient& op, const Backend& backend) {
  const Descriptors d(op.input_gradient.shape, op.weight.shape, op.output_gradient.shape,
                      op.window);
  const auto choice = choose(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                             cudnnGetConvolutionBackwardDataWorkspaceSize, d.weight.get(),
                             d.output.get(), d.convolution.get(), d.input.get(), backend);
  return [=](const Frame& frame) {
    check(cudnnConvolutionBackwardData(
              backend.libraries.cudnn(), &kOne, d.weight.get(), frame.at(op.weight), d.output.get(),
              frame.at(op.output_gradient), d.convolution.get(), choice.algorithm,
              choice.workspace.get(), choice.workspace_bytes, &kZero, d.input.get(),
              frame.at(op.input_gradient)),
          "finding a convolution's input gradient");
    if (op.gate.present())
      run(kernels::bind(ops::ReluGradient{op.gate, op.input_gradient, op.input_gradient}, frame),
          backend.stream);
  };
}

Kernel compile(const ops::ConvolutionWeightGradient& op, const Backend& backend) {
  const Descriptors d(op.input.shape, op.weight_gradient.shape, op.output_gradient.shape,
                      op.window);
  const auto choice = choose(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                             cudnnGetConvolutionBackwardFilterWorkspaceSize, d.input.get(),
                             d.output.get(), d.convolution.get(), d.weight.get(), backend);
  Kernel sum_bias;
  if (op.bias_gradient.present()) {
    const std::int64_t channels = op.output_gradient.channels();
    const Shape pixels{op.output_gradient.elements() / channels, channels};
    sum_bias = compile(
        ops::SumRows{op.output_gradient.reshaped(pixels), op.bias_gradient, op.write}, backend);
  }
  return [=](const Frame& frame) {
    check(cudnnConvolutionBackwardFilter(
              backend.libraries.cudnn(), &kOne, d.input.get(), frame.at(op.input), d.output.get(),
              frame.at(op.output_gradient), d.convolution.get(), choice.algorithm,
              choice.workspace.get(), choice.workspace_bytes, beta_for(op.write), d.weight.get(),
              frame.at(op.weight_gradient)),
          "finding a convolution's weight gradient");
    if (sum_bias) sum_bias(frame);
  };
}

}  // namespace halay::cuda
