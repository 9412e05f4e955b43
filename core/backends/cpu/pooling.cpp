#include <algorithm>
#include <array>
#include <limits>

#include "core/backends/cpu/compile.h"
#include "core/backends/cpu/threads.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

/// The input pixels under one window, without the padding.
struct Patch {
  Range rows;
  Range columns;
  std::int64_t row_elements;
  std::int64_t channels;

  /// Calls `body` with the offset of each pixel within its image, in row-major order.
  template <class Body>
  HWY_INLINE void for_each_pixel(const Body& body) const {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      for (std::int64_t column = columns.begin; column < columns.end; ++column) {
        body(row * row_elements + column * channels);
      }
    }
  }
};

/// Calls `body(d, patch, channel, output offset)` for each vector of one image's output.
template <class Op, class Body>
HWY_INLINE void for_each_window(const Op& op, const Body& body) {
  const ops::Window window = op.window;
  const std::int64_t height = op.input.shape[1];
  const std::int64_t width = op.input.shape[2];
  const std::int64_t channels = op.input.shape[3];
  const auto under = [&](std::int64_t position, std::int64_t extent) {
    const std::int64_t first = position * window.stride - window.padding;
    return Range{std::max<std::int64_t>(first, 0), std::min(first + window.size, extent)};
  };
  std::int64_t pixel = 0;
  for (std::int64_t row = 0; row < op.output.shape[1]; ++row) {
    for (std::int64_t column = 0; column < op.output.shape[2]; ++column, pixel += channels) {
      const Patch patch{under(row, height), under(column, width), width * channels, channels};
      for_each_vector({0, channels}, [&](auto d, std::int64_t channel)
                                         HWY_ATTR { body(d, patch, channel, pixel + channel); });
    }
  }
}

/// Detects the common case, in which each input pixel lies in exactly one 2x2 window.
template <class Op>
bool halves_exactly(const Op& op) {
  const Shape& image = op.input.shape;
  return op.window.size == 2 && op.window.stride == 2 && op.window.padding == 0 &&
         image[1] % 2 == 0 && image[2] % 2 == 0 && image[3] >= kLanes;
}

/// Calls `body(offsets of the four inputs, output offset)` for each vector of one image's output.
template <class Op, class Body>
HWY_INLINE void for_each_square(const Op& op, const Body& body) {
  const std::int64_t channels = op.input.shape[3];
  const std::int64_t row_elements = op.input.shape[2] * channels;
  const std::int64_t elements = op.input.row_elements();
  for (std::int64_t row = 0, at = 0; row < elements; row += 2 * row_elements) {
    for (std::int64_t pixel = row; pixel < row + row_elements;
         pixel += 2 * channels, at += channels) {
      cover_with_vectors(channels, [&](std::int64_t channel) HWY_ATTR {
        const std::int64_t first = pixel + channel;
        body(std::array{first, first + channels, first + row_elements,
                        first + row_elements + channels},
             at + channel);
      });
    }
  }
}

template <class V>
HWY_INLINE V larger(V best, V value) {
  return hn::IfThenElse(hn::Or(hn::Gt(value, best), hn::IsNaN(value)), value, best);
}

/// Returns this input's share of the gradient. The whole gradient goes to the window's first input
/// that equals `best`, and `unclaimed` is zero from then on.
template <class V>
HWY_INLINE V route_gradient(V input, V best, V& unclaimed) {
  const auto claims = hn::Eq(input, best);
  const V share = hn::IfThenElseZero(claims, unclaimed);
  unclaimed = hn::IfThenZeroElse(claims, unclaimed);
  return share;
}

void max_pool_image(const ops::MaxPool& op, const Frame& frame, std::int64_t image) {
  const float* input = frame.at(op.input) + image * op.input.row_elements();
  float* output = frame.at(op.output) + image * op.output.row_elements();
  if (halves_exactly(op)) {
    return for_each_square(op, [=](const auto& square, std::int64_t at) HWY_ATTR {
      const auto value = [&](int index)
                             HWY_ATTR { return hn::LoadU(Full(), input + square[index]); };
      hn::StoreU(larger(larger(value(0), value(1)), larger(value(2), value(3))), Full(),
                 output + at);
    });
  }
  for_each_window(op, [=](auto d, Patch patch, std::int64_t channel, std::int64_t at) HWY_ATTR {
    auto best = hn::Set(d, -std::numeric_limits<float>::infinity());
    patch.for_each_pixel([&](std::int64_t pixel) HWY_ATTR {
      best = larger(best, hn::LoadU(d, input + pixel + channel));
    });
    hn::StoreU(best, d, output + at);
  });
}

void max_pool_gradient_image(const ops::MaxPoolGradient& op, const Frame& frame,
                             std::int64_t image) {
  const float* input = frame.at(op.input) + image * op.input.row_elements();
  const float* output = frame.at(op.output) + image * op.output.row_elements();
  const float* output_gradient = frame.at(op.output_gradient) + image * op.output.row_elements();
  float* input_gradient = frame.at(op.input_gradient) + image * op.input.row_elements();
  if (halves_exactly(op)) {
    return for_each_square(op, [=](const auto& square, std::int64_t at) HWY_ATTR {
      const Vector best = hn::LoadU(Full(), output + at);
      Vector unclaimed = hn::LoadU(Full(), output_gradient + at);
      for (const std::int64_t place : square)
        hn::StoreU(route_gradient(hn::LoadU(Full(), input + place), best, unclaimed), Full(),
                   input_gradient + place);
    });
  }
  std::fill_n(input_gradient, op.input.row_elements(), 0.0F);
  for_each_window(op, [=](auto d, Patch patch, std::int64_t channel, std::int64_t at) HWY_ATTR {
    const auto best = hn::LoadU(d, output + at);
    auto unclaimed = hn::LoadU(d, output_gradient + at);
    patch.for_each_pixel([&](std::int64_t pixel) HWY_ATTR {
      float* target = input_gradient + pixel + channel;
      hn::StoreU(hn::Add(hn::LoadU(d, target),
                         route_gradient(hn::LoadU(d, input + pixel + channel), best, unclaimed)),
                 d, target);
    });
  });
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {
namespace {

HWY_EXPORT(max_pool_image);
HWY_EXPORT(max_pool_gradient_image);

template <class Op, class PoolImage>
Kernel image_by_image(const Op& op, PoolImage pool_image) {
  return [op, pool_image](const Frame& frame) {
    parallel_for(op.input.rows(), op.input.row_elements(), [&](Range images) {
      for (std::int64_t image = images.begin; image < images.end; ++image) {
        pool_image(op, frame, image);
      }
    });
  };
}

}  // namespace

Kernel compile(const ops::MaxPool& op, Workspace& /*workspace*/) {
  return image_by_image(op, [](auto&... all) { HWY_DYNAMIC_DISPATCH(max_pool_image)(all...); });
}

Kernel compile(const ops::MaxPoolGradient& op, Workspace& /*workspace*/) {
  return image_by_image(op, [](auto&... all) {
    HWY_DYNAMIC_DISPATCH(max_pool_gradient_image)(all...);
  });
}

}  // namespace halay::cpu
#endif
