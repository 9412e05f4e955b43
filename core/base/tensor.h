#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/base/shape.h"

namespace halay {

/// Values on the host, row-major, as they are saved and loaded.
struct Tensor {
  Shape shape;
  std::vector<float> values;
  /// Whether files hold it as int64.
  bool integer = false;

  bool operator==(const Tensor&) const = default;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace halay
