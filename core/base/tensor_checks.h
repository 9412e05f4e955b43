#pragma once

#include <span>

#include "halay/base/tensor.h"

namespace halay {

/// Returns the tensor called `name`. Throws InputError if it is missing, has another shape, or
/// holds NaN or infinity.
const Tensor& find_fitting(const NamedTensors& tensors, const std::string& name,
                           const Shape& shape);

/// Returns whether no value is NaN or infinite.
bool is_finite(std::span<const float> values);

}  // namespace halay
