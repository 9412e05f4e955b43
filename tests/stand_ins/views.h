#pragma once

#include <cudnn.h>

#include <array>
#include <vector>

#include "tests/stand_ins/machine.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming): cuDNN's name
  cudaStream_t stream = nullptr;
};

namespace halay::stand_in {

using Index = std::int64_t;

/// Device memory, seen through a descriptor of the real cuDNN. Axes are N, C, H, W, or a filter's
/// K, C, R, S.
struct View {
  float* data = nullptr;
  std::array<int, 4> size{};
  std::array<int, 4> stride{};

  View(cudnnTensorDescriptor_t descriptor, const void* values, const char* name);
  View(cudnnFilterDescriptor_t descriptor, const void* values, const char* name);

  Index elements() const { return Index{size[0]} * size[1] * size[2] * size[3]; }
  Index offset(Index n, Index c, Index h, Index w) const {
    return n * stride[0] + c * stride[1] + h * stride[2] + w * stride[3];
  }

  /// Calls `body(n, c, h, w)` for each element.
  template <class Body>
  void for_each(const Body& body) const {
    for (Index i = 0; i < elements(); ++i) {
      body(i / size[3] / size[2] / size[1], i / size[3] / size[2] % size[1], i / size[3] % size[2],
           i % size[3]);
    }
  }
};

/// result = alpha x new + beta x old. With beta 0, the old value is not read.
struct Blend {
  float alpha;
  float beta;

  Blend(const void* alpha_pointer, const void* beta_pointer)
      : alpha(scalar(alpha_pointer)), beta(scalar(beta_pointer)) {}

  /// `values` are by offset.
  void into(const View& result, const std::vector<double>& values) const;
};

void real(cudnnStatus_t status);

}  // namespace halay::stand_in
