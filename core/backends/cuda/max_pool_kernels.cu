#include "core/backends/cuda/divisor.h"
#include "core/backends/cuda/max_pool.h"
#include "core/backends/cuda/vectors.h"

namespace halay::cuda {
namespace {

using Place = PixelParts::Place;

/// The sizes of a batch of images, as the 32-bit integers with which a GPU is fast.
struct Images {
  int height, width, channels;

  explicit Images(const Shape& shape)
      : height(as_int(shape[1])), width(as_int(shape[2])), channels(as_int(shape[3])) {}

  template <class D>
  HALAY_DEVICE int index(D /*d*/, const Place& place, int y, int x) const {
    return ((place.image * height + y) * width + x) * channels + place.part * D::kCount;
  }
};

struct Windows {
  Images inputs, outputs;
  int size, stride, padding;

  explicit Windows(const Pooling& pooling)
      : inputs(pooling.input),
        outputs(pooling.output),
        size(as_int(pooling.window.size)),
        stride(as_int(pooling.window.stride)),
        padding(as_int(pooling.window.padding)) {}

  /// Returns the winners of the window at `own`: their values, or else their places.
  template <bool kGivesPlaces, class D>
  HALAY_DEVICE auto search(D d, Floats input, const Place& own) const {
    // With a constant size, all loads of a window are in flight together.
    if (size == 2) return search<kGivesPlaces, 2>(d, input, own);
    if (size == 3) return search<kGivesPlaces, 3>(d, input, own);
    return search<kGivesPlaces, 0>(d, input, own);
  }

  template <bool kGivesPlaces, int kSize, class D>
  HALAY_DEVICE auto search(D d, Floats input, const Place& own) const {
    const int side = kSize > 0 ? kSize : size;
    const int top = own.y * stride - padding;
    const int left = own.x * stride - padding;
    auto best = hn::Set(d, -INFINITY);
    auto places = hn::Set(d, std::max(-top, 0) * side + std::max(-left, 0));
    HALAY_UNROLL
    for (int row = 0; row < side; ++row) {
      HALAY_UNROLL
      for (int column = 0; column < side; ++column) {
        // In the padding, a thread reads the edge again, so that no branch separates the loads.
        const int y = std::min(std::max(top + row, 0), inputs.height - 1);
        const int x = std::min(std::max(left + column, 0), inputs.width - 1);
        const auto values = load(d, input, inputs.index(d, own, y, x));
        // A NaN wins, so that a diverged model is noticed.
        const auto wins = hn::generate<D::kCount>(
            [&](int k) { return values[k] > best[k] || values[k] != values[k]; });
        best = hn::IfThenElse(wins, values, best);
        places = hn::IfThenElse(wins, hn::Set(d, (y - top) * side + x - left), places);
      }
    }
    return kGivesPlaces ? places : best;
  }
};

template <bool kGivesPlaces>
struct MaxPool {
  Windows windows;
  Floats input, output;

  auto layout() const { return std::tuple(input, output); }

  template <class D>
  HALAY_DEVICE void operator()(D d, const Place& own) const {
    store(windows.search<kGivesPlaces>(d, input, own), d, output,
          windows.outputs.index(d, own, own.y, own.x));
  }
};

/// A thread writes one input's gradient.
struct MaxPoolGradient {
  Windows windows;
  Divisor stride;
  Floats winners, above, below;

  auto layout() const { return std::tuple(winners, above, below); }

  /// Returns the first window along an axis that covers a place of the padded input.
  HALAY_DEVICE int first_over(int padded) const {
    return padded < windows.size ? 0 : stride.divide(padded - windows.size).quotient + 1;
  }

  template <class D>
  HALAY_DEVICE void operator()(D d, const Place& own) const {
    const Images& outputs = windows.outputs;
    const int down = own.y + windows.padding;
    const int across = own.x + windows.padding;
    const int last_y = std::min(stride.divide(down).quotient, outputs.height - 1);
    const int last_x = std::min(stride.divide(across).quotient, outputs.width - 1);
    auto sum = hn::Zero(d);
    HALAY_NO_UNROLL
    for (int y = first_over(down); y <= last_y; ++y) {
      HALAY_NO_UNROLL
      for (int x = first_over(across); x <= last_x; ++x) {
        const int i = outputs.index(d, own, y, x);
        const auto places = load(d, winners, i);
        const auto terms = load(d, above, i);
        const int place = (down - y * windows.stride) * windows.size + across - x * windows.stride;
        sum = hn::Add(sum, hn::IfThenElseZero(hn::Eq(places, hn::Set(d, place)), terms));
      }
    }
    store(sum, d, below, windows.inputs.index(d, own, own.y, own.x));
  }
};

/// A thread writes the gradients of a square of inputs whose side is the stride. A square at the
/// edge may be cut short, and may have no window.
struct DisjointPoolGradient {
  Windows windows;
  Floats input, above, below;

  auto layout() const { return std::tuple(input, above, below); }

  template <class D>
  HALAY_DEVICE void operator()(D d, const Place& own) const {
    const auto& [inputs, outputs, size, stride, padding] = windows;
    auto terms = hn::Zero(d);
    auto places = hn::Zero(d);
    if (own.y < outputs.height && own.x < outputs.width) {
      terms = load(d, above, outputs.index(d, own, own.y, own.x));
      places = windows.search<true>(d, input, own);
    }
    const int top = own.y * stride;
    const int left = own.x * stride;
    HALAY_NO_UNROLL
    for (int row = 0; row < std::min(stride, inputs.height - top); ++row) {
      HALAY_NO_UNROLL
      for (int column = 0; column < std::min(stride, inputs.width - left); ++column) {
        const int place = column < size ? row * size + column : -1;
        store(hn::IfThenElseZero(hn::Eq(places, hn::Set(d, place)), terms), d, below,
              inputs.index(d, own, top + row, left + column));
      }
    }
  }
};

template <class Body>
struct OverPixels {
  Body body;
  PixelParts pixels;
  int lanes;

  HALAY_DEVICE void operator()(std::int64_t thread) const {
    const Place own = pixels.place_of(thread);
    if (lanes == EightLanes::kCount) return body(EightLanes(), own);
    if (lanes == TwoLanes::kCount) return body(TwoLanes(), own);
    body(OneLane(), own);
  }
};

/// Runs `body` on as many channels at once as divide those of a pixel.
template <class Body>
void launch_over(const Pooling& pooling, std::int64_t height, std::int64_t width, const Body& body,
                 cudaStream_t stream) {
  as_int(std::max(element_count(pooling.input), element_count(pooling.output)));
  const std::int64_t channels = pooling.input[3];
  int lanes = 1;
  if (is_aligned(EightLanes(), body.layout()) && channels % TwoLanes::kCount == 0)
    lanes = channels % EightLanes::kCount == 0 ? EightLanes::kCount : TwoLanes::kCount;
  launch(pooling.input[0] * height * width * (channels / lanes),
         OverPixels<Body>{body, {height, width, channels / lanes}, lanes}, stream);
}

}  // namespace

void pool_values(const Pooling& pooling, Floats input, Floats output, cudaStream_t stream) {
  launch_over(pooling, pooling.output[1], pooling.output[2],
              MaxPool<false>{Windows(pooling), input, output}, stream);
}

void find_winners(const Pooling& pooling, Floats input, Floats winners, cudaStream_t stream) {
  launch_over(pooling, pooling.output[1], pooling.output[2],
              MaxPool<true>{Windows(pooling), input, winners}, stream);
}

void gather_gradient(const Pooling& pooling, Floats winners, Floats above, Floats below,
                     cudaStream_t stream) {
  const Divisor stride(pooling.window.stride);
  launch_over(pooling, pooling.input[1], pooling.input[2],
              MaxPoolGradient{Windows(pooling), stride, winners, above, below}, stream);
}

void scatter_gradient(const Pooling& pooling, Floats input, Floats above, Floats below,
                      cudaStream_t stream) {
  const std::int64_t stride = pooling.window.stride;
  launch_over(pooling, divide_up(pooling.input[1], stride), divide_up(pooling.input[2], stride),
              DisjointPoolGradient{Windows(pooling), input, above, below}, stream);
}

}  // namespace halay::cuda
