#include "core/backends/cuda/launch.h"
#include "core/backends/cuda/one_lane.h"
#include "core/base/widened.h"
namespace halay::cuda {
namespace {

#define HALAY_LANES HALAY_DEVICE inline
#include "core/kernels/elementwise-inl.h"
// The files below use the operations of one_lane.h, so they must come after it.
#include "core/kernels/activation-inl.h"
#include "core/kernels/average_pool-inl.h"
#include "core/kernels/sequence-inl.h"

template <class Args>
struct Apply {
  Args args;

  HALAY_DEVICE void operator()(std::int64_t i) const {
    if constexpr (kernels::Scalar<Args>) {
      args(i);
    } else if constexpr (kernels::ByRows<Args>) {
      apply(hn::Lane<float>(), args, i / args.row_elements, i % args.row_elements);
    } else {
      apply(hn::Lane<float>(), args, i);
    }
  }
};

struct AddBias {
  const float* bias;
  std::int64_t channels;
  float* values;

  HALAY_DEVICE void operator()(std::int64_t i) const { values[i] += bias[i % channels]; }
};

struct Transpose {
  const float* input;
  std::int64_t height;
  std::int64_t width;
  float* output;

  HALAY_DEVICE void operator()(std::int64_t i) const {
    const std::int64_t within = i % (height * width);
    output[i] = input[i - within + within % height * width + within / height];
  }
};

template <class T>
struct Divide {
  T* values;
  Widened<T> divisor;

  HALAY_DEVICE void operator()(std::int64_t i) const {
    values[i] = static_cast<T>(static_cast<Widened<T>>(values[i]) / divisor);
  }
};

}  // namespace

void divide(BufferView values, double divisor, cudaStream_t stream) {
  visit_type(values.type, [&]<class T>(T /*zero*/) {
    launch(values.elements, Divide<T>{values.as<T>().data(), static_cast<Widened<T>>(divisor)},
           stream);
  });
}

void run(const kernels::Flat& kernel, cudaStream_t stream) {
  std::visit(
      [&]<class Args>(const Args& args) { launch(args.elements, Apply<Args>{args}, stream); },
      kernel);
}

void add_bias(const ops::Operand& bias, const ops::Operand& values, const Frame& frame,
              cudaStream_t stream) {
  if (!bias.present()) return;
  launch(values.elements(), AddBias{frame.at(bias), values.channels(), frame.at(values)}, stream);
}

Kernel compile(const ops::Transpose& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    launch(op.input.elements(),
           Transpose{frame.at(op.input), op.input.shape[1], op.input.shape[2], frame.at(op.output)},
           stream);
  };
}

}  // namespace halay::cuda
