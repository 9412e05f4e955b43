#include <array>

#include "core/backends/cuda/copy_matrix.h"
#include "core/backends/cuda/libraries.h"
#include "core/device/fusion.h"

namespace halay::cuda {
namespace {

constexpr std::string_view kPlanning = "planning a convolution";

/// Each pass needs its own descriptors, because each may choose a different math type.
struct Descriptors {
  TensorDescriptor input, output;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> convolution;
  DataType type;

  Descriptors(const Shape& x, const Shape& w, const Shape& y, const ops::Window& window,
              DataType factor_type)
      : input(describe(x, factor_type)),
        output(describe(y, factor_type)),
        weight(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor, kPlanning)),
        convolution(
            create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor, kPlanning)),
        type(factor_type) {
    check(cudnnSetFilter4dDescriptor(weight.get(), cudnn_type(type), CUDNN_TENSOR_NHWC,
                                     as_int(w[0]), as_int(w[3]), as_int(w[1]), as_int(w[2])),
          kPlanning);
    const int padding = as_int(window.padding);
    const int stride = as_int(window.stride);
    check(cudnnSetConvolution2dDescriptor(convolution.get(), padding, padding, stride, stride, 1, 1,
                                          CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          kPlanning);
  }
};

/// These calls write their result in the type of the factors. A wider result therefore passes
/// through the workspace.
class Result {
 public:
  Result(ops::Operand operand, ops::Write write, DataType written, WorkspaceClaim& claim)
      : operand_(std::move(operand)), write_(write), written_(written) {
    if (is_staged()) staged_ = claim.take(operand_.elements() * bytes_per_element(written));
  }

  const float* beta() const { return is_staged() ? &kZero : beta_for(write_); }
  void* at(const Frame& frame) const {
    return is_staged() ? staged_.get() : frame.at<void>(operand_);
  }

  void finish(const Frame& frame, cudaStream_t stream) const {
    if (!is_staged()) return;
    const std::int64_t columns = operand_.channels();
    const std::int64_t rows = operand_.elements() / columns;
    copy_matrix({staged_.get(), written_, rows, columns},
                {frame.at<void>(operand_), operand_.type, rows, columns}, write_, stream);
  }

 private:
  bool is_staged() const { return operand_.type != written_; }

  ops::Operand operand_;
  ops::Write write_;
  DataType written_;
  Scratch<std::byte> staged_;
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
                         A* a, B* b, C* c, const Descriptors& d, WorkspaceClaim& claim,
                         const Backend& backend) {
  cudnnConvolutionDescriptor_t convolution = d.convolution.get();
  cudnnHandle_t handle = backend.libraries.cudnn();
  const GpuOptions& options = backend.libraries.options();
  // cuDNN's default math allows TF32; only FMA math is true float32.
  const bool is_narrow = d.type == DataType::kBfloat16;
  const cudnnMathType_t wide_math = options.tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
  check(cudnnSetConvolutionMathType(convolution, is_narrow ? CUDNN_TENSOR_OP_MATH : wide_math),
        kPlanning);
  std::array<Entry, 32> entries{};
  int count = 0;
  const cudnnStatus_t status =
      rank(handle, a, b, convolution, c, static_cast<int>(entries.size()), &count, entries.data());
  // From version 9 on, the thousand codes after this one give reasons for the same refusal.
  const bool is_refusal = CUDNN_MAJOR >= 9 ? status / 1000 * 1000 == CUDNN_STATUS_NOT_SUPPORTED
                                           : status == CUDNN_STATUS_NOT_SUPPORTED;
  if (!is_refusal) check(status, kPlanning);

  for (const Entry& entry : std::span(entries).first(count)) {
    if (entry.status != CUDNN_STATUS_SUCCESS) continue;
    if (options.deterministic && entry.determinism != CUDNN_DETERMINISTIC) continue;
    // This math type would convert the data to float16.
    if (entry.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) continue;
    if (options.tf32 || is_narrow)
      check(cudnnSetConvolutionMathType(convolution, entry.mathType), kPlanning);
    std::size_t bytes = 0;
    if (measure(handle, a, b, convolution, c, entry.algo, &bytes) != CUDNN_STATUS_SUCCESS) continue;
    if (bytes > kCudnnWorkspaceLimitBytes) continue;
    return {entry.algo, bytes, claim.take(bytes)};
  }
  throw Unsupported(
      "cuDNN has no fitting algorithm for a convolution; raise --accumulate, or try "
      "--no-deterministic");
}

}  // namespace

Kernel compile(const ops::Convolution& op, const Backend& backend) {
  const Descriptors d(op.input.shape, op.weight.shape, op.output.shape, op.window, op.input.type);
  WorkspaceClaim claim(backend.workspace);
  const Result result(op.output, ops::Write::kReplace, d.type, claim);
  const auto choice =
      choose(cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize,
             d.input.get(), d.weight.get(), d.output.get(), d, claim, backend);
  return [=](const Frame& frame) {
    check(cudnnConvolutionForward(
              backend.libraries.cudnn(), &kOne, d.input.get(), frame.at(op.input), d.weight.get(),
              frame.at(op.weight), d.convolution.get(), choice.algorithm, choice.workspace.get(),
              choice.workspace_bytes, result.beta(), d.output.get(), result.at(frame)),
          "convolving");
    result.finish(frame, backend.stream);
    add_bias(op.bias, op.output, op.relu, frame, backend.stream);
  };
}

Kernel compile(const ops::ConvolutionInputGradient& op, const Backend& backend) {
  const Descriptors d(op.input_gradient.shape, op.weight.shape, op.output_gradient.shape, op.window,
                      op.weight.type);
  WorkspaceClaim claim(backend.workspace);
  const Result result(op.input_gradient, ops::Write::kReplace, d.type, claim);
  const auto choice = choose(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                             cudnnGetConvolutionBackwardDataWorkspaceSize, d.weight.get(),
                             d.output.get(), d.input.get(), d, claim, backend);
  Kernel convolve = [=](const Frame& frame) {
    check(cudnnConvolutionBackwardData(
              backend.libraries.cudnn(), &kOne, d.weight.get(), frame.at(op.weight), d.output.get(),
              frame.at(op.output_gradient), d.convolution.get(), choice.algorithm,
              choice.workspace.get(), choice.workspace_bytes, result.beta(), d.input.get(),
              result.at(frame)),
          "finding a convolution's input gradient");
    result.finish(frame, backend.stream);
  };
  return ops::with_second_op(op, std::move(convolve),
                             [&](const ops::Op& gate) { return compile_plain(gate, backend); });
}

Kernel compile(const ops::ConvolutionWeightGradient& op, const Backend& backend) {
  const Descriptors d(op.input.shape, op.weight_gradient.shape, op.output_gradient.shape, op.window,
                      op.input.type);
  WorkspaceClaim claim(backend.workspace);
  const Result result(op.weight_gradient, op.write, d.type, claim);
  const auto choice = choose(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                             cudnnGetConvolutionBackwardFilterWorkspaceSize, d.input.get(),
                             d.output.get(), d.weight.get(), d, claim, backend);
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
              choice.workspace.get(), choice.workspace_bytes, result.beta(), d.weight.get(),
              result.at(frame)),
          "finding a convolution's weight gradient");
    result.finish(frame, backend.stream);
    if (sum_bias) sum_bias(frame);
  };
}

}  // namespace halay::cuda
