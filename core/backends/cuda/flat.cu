#include "core/backends/cuda/lanes.h"
#include "core/backends/cuda/launch.h"
#include "core/base/widened.h"
namespace halay::cuda {
namespace {

#define HALAY_LANES HALAY_DEVICE inline
#include "core/kernels/elementwise-inl.h"
// The files below use the operations of lanes.h, so they must come after it.
#include "core/kernels/activation-inl.h"
#include "core/kernels/average_pool-inl.h"
#include "core/kernels/sequence-inl.h"

using FourLanes = hn::Lanes<float, 4>;

struct AddBias {
  std::int64_t elements;
  std::int64_t row_elements;
  const float* bias;
  bool relu;
  float* values;
};

HALAY_LANES void apply(FourLanes d, const AddBias& args, std::int64_t row, std::int64_t c) {
  float* values = args.values + row * args.row_elements + c;
  const auto sum = hn::Add(hn::LoadU(d, values), hn::LoadU(d, args.bias + c));
  hn::StoreU(args.relu ? hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum) : sum, d, values);
}

HALAY_DEVICE FourLanes lanes_for(std::int64_t remaining) {
  return {remaining < 4 ? static_cast<int>(remaining) : 4};
}

template <class Args>
struct Apply {
  Args args;

  std::int64_t threads() const {
    if constexpr (kernels::Scalar<Args>) {
      return args.elements;
    } else if constexpr (kernels::ByRows<Args>) {
      return args.elements == 0
                 ? 0
                 : args.elements / args.row_elements * divide_up(args.row_elements, 4);
    } else {
      return divide_up(args.elements, 4);
    }
  }

  HALAY_DEVICE void operator()(std::int64_t i) const {
    if constexpr (kernels::Scalar<Args>) {
      args(i);
    } else if constexpr (kernels::ByRows<Args>) {
      const std::int64_t row = i / divide_up(args.row_elements, 4);
      const std::int64_t column = 4 * i - row * round_up(args.row_elements, 4);
      apply(lanes_for(args.row_elements - column), args, row, column);
    } else {
      apply(lanes_for(args.elements - 4 * i), args, 4 * i);
    }
  }
};

template <class Args>
void launch_flat(const Args& args, cudaStream_t stream) {
  const Apply<Args> body{args};
  launch(body.threads(), body, stream);
}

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
  std::visit([&](const auto& args) { launch_flat(args, stream); }, kernel);
}

void add_bias(const ops::Operand& bias, const ops::Operand& values, bool relu, const Frame& frame,
              cudaStream_t stream) {
  float* first = frame.at(values);
  if (bias.present()) {
    launch_flat(AddBias{values.elements(), values.channels(), frame.at(bias), relu, first}, stream);
  } else if (relu) {
    launch_flat(kernels::Relu{values.elements(), first, first}, stream);
  }
}

Kernel compile(const ops::Transpose& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    launch(op.input.elements(),
           Transpose{frame.at(op.input), op.input.shape[1], op.input.shape[2], frame.at(op.output)},
           stream);
  };
}

}  // namespace halay::cuda
