#include "core/base/tensor_checks.h"

#include <algorithm>
#include <cmath>

#include "core/base/tensor_pieces.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {

const Tensor& find_fitting(const NamedTensors& tensors, const std::string& name,
                           const Shape& shape) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw InputError(fmt::format("tensor {} is missing", name));
  const Tensor& tensor = found->second;
  if (tensor.shape != shape ||
      (!tensor.fetch && std::ssize(tensor.values) != element_count(shape))) {
    throw InputError(fmt::format("tensor {} has shape {}, but the model needs {}", name,
                                 shape_text(tensor.shape), shape_text(shape)));
  }
  for (const Range rows : pieces_of(shape)) {
    if (!is_finite(tensor.rows(rows)))
      throw InputError(fmt::format("tensor {} holds NaN or infinity", name));
  }
  return tensor;
}

bool is_finite(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return std::isfinite(value); });
}

}  // namespace halay
