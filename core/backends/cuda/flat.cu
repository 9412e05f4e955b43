#include "core/backends/cuda/divisor.h"
#include "core/backends/cuda/vectors.h"
#include "core/base/widened.h"

namespace halay::cuda {
namespace {

#define HALAY_LANES HALAY_DEVICE inline
#include "core/kernels/elementwise-inl.h"
// The files below use the helpers of elementwise-inl.h, so they must come after it.
#include "core/kernels/activation-inl.h"
#include "core/kernels/average_pool-inl.h"
#include "core/kernels/sequence-inl.h"
#include "core/kernels/upsample-inl.h"

/// This is the Cast between float32 and bfloat16.
struct Convert {
  std::int64_t elements;
  Floats input;
  Floats output;

  auto layout() const { return std::tuple(input, output); }
};

template <class D>
HALAY_LANES void apply(D d, const Convert& args, std::int64_t i) {
  store(load(d, args.input, i), d, args.output, i);
}

struct AddBias {
  std::int64_t elements;
  std::int64_t row_elements;
  /// This may be null.
  const float* bias;
  bool relu;
  Floats input;
  Floats output;
  std::int64_t stride;

  auto layout() const { return std::tuple(bias, input, output, stride); }
};

template <class D>
HALAY_LANES void apply(D d, const AddBias& args, std::int64_t row, std::int64_t c) {
  auto sum = hn::Add(load(d, args.input, row * args.stride + c), load_or(d, args.bias, c, 0));
  if (args.relu) sum = rectified(d, sum);
  store(sum, d, args.output, row * args.stride + c);
}

/// A kernel that has only float32 tensors fills 16 bytes with four lanes, and so has more threads.
template <class... Parts>
auto lanes_for(const std::tuple<Parts...>& /*layout*/) {
  return std::conditional_t<(std::same_as<Parts, Floats> || ...), EightLanes, FourLanes>();
}

/// The first `vectors` threads of a row take one vector each, and the others one value. A kernel
/// that has no rows is one row.
template <class D, class Args>
struct Apply {
  Args args;
  std::int64_t vectors;
  Divisor row_threads;

  HALAY_DEVICE void operator()(std::int64_t thread) const {
    if constexpr (kernels::ByRows<Args>) {
      const auto [row, in_row] = row_threads.divide(static_cast<int>(thread));
      apply_in_row(in_row, row);
    } else {
      apply_in_row(thread);
    }
  }

  template <class... Row>
  HALAY_DEVICE void apply_in_row(std::int64_t thread, Row... row) const {
    if (thread < vectors) {
      apply(D(), args, row..., thread * D::kCount);
    } else {
      apply(OneLane(), args, row..., thread + vectors * (D::kCount - 1));
    }
  }
};

template <class Args>
void launch_flat(const Args& args, cudaStream_t stream) {
  if constexpr (kernels::Scalar<Args>) {
    launch(args.elements, args, stream);
  } else if (args.elements > 0) {
    using D = decltype(lanes_for(args.layout()));
    std::int64_t width = args.elements;
    if constexpr (kernels::ByRows<Args>) width = args.row_elements;
    const std::int64_t vectors = is_aligned(D(), args.layout()) ? width / D::kCount : 0;
    const std::int64_t row_threads = width - vectors * (D::kCount - 1);
    if constexpr (kernels::ByRows<Args>) {
      launch(as_int(args.elements / width * row_threads),
             Apply<D, Args>{args, vectors, Divisor(row_threads)}, stream);
    } else {
      launch(row_threads, Apply<D, Args>{args, vectors, Divisor(1)}, stream);
    }
  }
}

void launch_flat(const kernels::Cast& cast, cudaStream_t stream) {
  const auto is_narrow = [](DataType type) { return type == DataType::kBfloat16; };
  const auto is_float = [&](DataType type) {
    return is_narrow(type) || type == DataType::kFloat32;
  };
  if (!is_float(cast.input_type) || !is_float(cast.output_type))
    return launch(cast.elements, cast, stream);
  launch_flat(Convert{cast.elements,
                      {const_cast<void*>(cast.input), is_narrow(cast.input_type)},
                      {cast.output, is_narrow(cast.output_type)}},
              stream);
}

/// A team passes one square tile through shared memory, so that it both reads and writes along
/// rows.
struct Transpose {
  static constexpr int kSide = 64;
  static constexpr int kRowsAtOnce = Team::kThreads / kSide;
  /// The spare column puts a column's values into different banks.
  using Shared = std::array<std::array<float, kSide + 1>, kSide>;

  Floats input;
  Floats output;
  int height;
  int width;

  constexpr int tiles_down() const { return (height + kSide - 1) / kSide; }
  constexpr int tiles_across() const { return (width + kSide - 1) / kSide; }

  HALAY_DEVICE void operator()(Team team, Shared& tile, std::int64_t index) const {
    const auto place = kernels::locate(static_cast<int>(index), tiles_down(), tiles_across());
    const std::int64_t sample = std::int64_t{place.image} * height * width;
    const int top = place.y * kSide;
    const int left = place.x * kSide;
    team.each([&](int thread) {
      const int x = thread % kSide;
      // Beyond the matrix, a thread reads its edge again, so that no branch separates the loads.
      const std::int64_t first = sample + std::min(left + x, width - 1);
      HALAY_UNROLL
      for (int i = 0; i < kSide; i += kRowsAtOnce) {
        const int y = i + thread / kSide;
        const std::int64_t row = std::min(top + y, height - 1);
        tile[y][x] = load(OneLane(), input, first + row * width)[0];
      }
    });
    team.each_in_warp([&](int thread) {
      const int y = thread % kSide;
      if (top + y >= height) return;
      for (int x = thread / kSide; x < kSide && left + x < width; x += kRowsAtOnce)
        store({tile[y][x]}, OneLane(), output, sample + std::int64_t{left + x} * height + top + y);
    });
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
  if (!bias.present() && !relu) return;
  const Floats both = floats(values, frame);
  launch_flat(AddBias{values.elements(), values.channels(), frame.at(bias), relu, both, both,
                      last_axis_stride(values)},
              stream);
}

void add_bias(const ops::Operand& bias, float* sums, const ops::Operand& values, bool relu,
              const Frame& frame, cudaStream_t stream) {
  launch_flat(AddBias{values.elements(), values.channels(), frame.at(bias), relu, Floats{sums},
                      floats(values, frame), last_axis_stride(values)},
              stream);
}

Kernel compile(const ops::Transpose& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    const Transpose body{floats(op.input, frame), floats(op.output, frame),
                         as_int(op.input.shape[1]), as_int(op.input.shape[2])};
    launch_teams(op.input.rows() * body.tiles_down() * body.tiles_across(), body, stream);
  };
}

}  // namespace halay::cuda
