#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "halay/base/range.h"
#include "halay/base/shape.h"

namespace halay {

/// A row-major tensor in host memory, in the form in which it is saved and loaded.
struct Tensor {
  Shape shape;
  std::vector<float> values;
  /// Whether files store the values as int64.
  bool integer = false;
  /// A large tensor that is stored elsewhere sets this instead of `values`. It returns a range of
  /// the rows of axis 0.
  std::function<std::vector<float>(Range)> fetch;

  /// Returns a range of the rows of axis 0, from `values` or through `fetch`.
  std::vector<float> rows(Range range) const;

  bool operator==(const Tensor& other) const {
    return shape == other.shape && values == other.values && integer == other.integer;
  }
};

using NamedTensors = std::map<std::string, Tensor>;

/// The key-value strings that a file stores beside its tensors.
using Metadata = std::map<std::string, std::string>;

}  // namespace halay
