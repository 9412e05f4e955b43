#include "core/backends/cuda/copy_matrix.h"
#include "core/backends/cuda/divisor.h"
#include "core/backends/cuda/vectors.h"
#include "halay/base/half.h"

namespace halay::cuda {
namespace {

constexpr int kLanes = EightLanes::kCount;

template <class T, std::size_t kCount>
HALAY_DEVICE auto widened(const std::array<T, kCount>& values) {
  return hn::generate<kCount>([&](int k) { return static_cast<float>(values[k]); });
}

/// The first `vectors` threads write one vector each, which may span rows, and the others one
/// value. The source's rows have another length, so it is read value by value, through the cache.
template <class From>
struct CopyMatrix {
  const From* from;
  int from_rows;
  int from_columns;
  Floats to;
  Divisor to_columns;
  int vectors;
  bool add;

  HALAY_DEVICE void operator()(std::int64_t index) const {
    const auto thread = static_cast<int>(index);
    if (thread < vectors) return write(EightLanes(), thread * kLanes);
    write(OneLane(), thread + vectors * (kLanes - 1));
  }

  template <class D>
  HALAY_DEVICE void write(D d, int first) const {
    int row = to_columns.divide(first).quotient;
    int column = first - row * to_columns.value();
    const auto values = widened(hn::generate<D::kCount>([&](int) {
      From value{};
      if (row < from_rows && column < from_columns) value = from[row * from_columns + column];
      if (++column == to_columns.value()) column = 0, ++row;
      return value;
    }));
    store(add ? hn::Add(load(d, to, first), values) : values, d, to, first);
  }
};

/// A line of a window is one run of values in the image, since channels come last.
struct CopyPatches {
  const Bfloat16* images;
  int height;
  int line_values;
  int channels;
  int size;
  int stride;
  int padding;
  Divisor run_values;
  PixelParts positions;
  Floats patches;

  HALAY_DEVICE void operator()(std::int64_t thread) const {
    const PixelParts::Place own = positions.place_of(thread);
    const int top = own.y * stride - padding;
    const int left = (own.x * stride - padding) * channels;
    int line = run_values.divide(own.part * kLanes).quotient;
    int offset = own.part * kLanes - line * run_values.value();
    const auto values = hn::generate<kLanes>([&](int) {
      const int y = top + line;
      const int x = left + offset;
      Bfloat16 value{};
      if (line < size && y >= 0 && y < height && x >= 0 && x < line_values)
        value = images[(own.image * height + y) * line_values + x];
      if (++offset == run_values.value()) offset = 0, ++line;
      return value;
    });
    store(widened(values), EightLanes(), patches, thread * kLanes);
  }
};

}  // namespace

void copy_matrix(const DenseMatrix& from, const DenseMatrix& to, ops::Write write,
                 cudaStream_t stream) {
  as_int(from.rows * from.columns);
  const int elements = as_int(to.rows * to.columns);
  const int vectors = is_aligned(EightLanes(), to.data) ? elements / kLanes : 0;
  const auto copy = [&]<class From>(const From* source) {
    launch(elements - vectors * (kLanes - 1),
           CopyMatrix<From>{source, as_int(from.rows), as_int(from.columns),
                            Floats{to.data, to.type == DataType::kBfloat16}, Divisor(to.columns),
                            vectors, write == ops::Write::kAdd},
           stream);
  };
  if (from.type == DataType::kBfloat16) return copy(static_cast<const Bfloat16*>(from.data));
  copy(static_cast<const float*>(from.data));
}

void copy_patches(const void* images, const Shape& shape, const ops::Window& window,
                  const DenseMatrix& patches, cudaStream_t stream) {
  as_int(element_count(shape));
  const PixelParts positions(window.positions(shape[1]), window.positions(shape[2]),
                             patches.columns / kLanes);
  launch(as_int(patches.rows * patches.columns) / kLanes,
         CopyPatches{static_cast<const Bfloat16*>(images), as_int(shape[1]),
                     as_int(shape[2] * shape[3]), as_int(shape[3]), as_int(window.size),
                     as_int(window.stride), as_int(window.padding), Divisor(window.size * shape[3]),
                     positions, Floats{patches.data, true}},
         stream);
}

}  // namespace halay::cuda
