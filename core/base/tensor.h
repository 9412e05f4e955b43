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

  bool operator==(const Tensor&) const = default;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace halay
