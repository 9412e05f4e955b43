#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "halay/base/range.h"
#include "halay/base/shape.h"

namespace halay {

/// Values on the host, row-major, as they are saved and loaded.
struct Tensor {
  Shape shape;
  std::vector<float> values;
  /// Whether files hold it as int64.
  bool integer = false;
  /// Set in place of `values` for a large tensor that lies elsewhere. Gives some of the outermost
  /// axis.
  std::function<std::vector<float>(Range)> fetch;

  /// Some of the outermost axis, wherever the values lie.
  std::vector<float> rows(Range range) const;

  bool operator==(const Tensor& other) const {
    return shape == other.shape && values == other.values && integer == other.integer;
  }
};

using NamedTensors = std::map<std::string, Tensor>;

/// The texts that a file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

}  // namespace halay
