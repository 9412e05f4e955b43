#pragma once

#include <span>

#include "halay/base/tensor.h"

namespace halay {

/// Throws InputError unless `tensors` has a finite one of this name and shape.
const Tensor& find_fitting(const NamedTensors& tensors, const std::string& name,
                           const Shape& shape);

/// Whether no value is NaN or infinite.
bool is_finite(std::span<const float> values);

}  // namespace halay
