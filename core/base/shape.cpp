#include "halay/base/shape.h"

#include <functional>
#include <numeric>

namespace halay {

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

Shape batched(std::int64_t rows, const Shape& sample) {
  Shape shape{rows};
  for (const std::int64_t extent : sample) shape.push_back(extent);
  return shape;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) {
    if (!text.empty()) text += 'x';
    text += std::to_string(extent);
  }
  return text.empty() ? "scalar" : text;
}

}  // namespace halay
