#pragma once

#include <cmath>

#include "core/base/errors.h"
#include "core/base/text.h"
#include "core/graph/layer.h"

// What the built-in layers share.
namespace halay::layers {

inline void require(bool condition, std::string_view otherwise) {
  if (!condition) throw InputError(std::string(otherwise));
}

inline const Shape& only_input(const std::vector<Shape>& inputs) {
  require(inputs.size() == 1, fmt::format("takes 1 input, not {}", inputs.size()));
  return inputs.front();
}

inline float glorot_bound(std::int64_t fan_in, std::int64_t fan_out) {
  return static_cast<float>(std::sqrt(6.0 / static_cast<double>(fan_in + fan_out)));
}

}  // namespace halay::layers
