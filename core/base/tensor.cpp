#include "halay/base/tensor.h"

#include <utility>

#include "core/base/tensor_pieces.h"

namespace halay {
namespace {

std::int64_t row_elements(const Shape& shape) {
  return shape.empty() ? 1 : element_count({shape.begin() + 1, shape.end()});
}

}  // namespace

std::vector<float> Tensor::rows(Range range) const {
  if (fetch) return fetch(range);
  const std::int64_t width = row_elements(shape);
  return {values.begin() + range.begin * width, values.begin() + range.end * width};
}

std::vector<Range> pieces_of(const Shape& shape, Range rows) {
  constexpr std::int64_t kPieceElements = 1 << 20;
  const std::int64_t width = row_elements(shape);
  std::vector<Range> pieces;
  if (width == 0) return pieces;
  const std::int64_t step = divide_up(kPieceElements, width);
  const std::int64_t end = std::min(rows.end, shape.empty() ? 1 : shape[0]);
  for (std::int64_t first = rows.begin; first < end; first += step)
    pieces.push_back({first, std::min(first + step, end)});
  return pieces;
}

void fetch_all(NamedTensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.fetch) tensor.values = std::exchange(tensor.fetch, nullptr)({0, tensor.shape[0]});
  }
}

}  // namespace halay
