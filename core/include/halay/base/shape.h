#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halay {

/// The extents of a dense row-major tensor, outermost first.
using Shape = std::vector<std::int64_t>;

std::int64_t element_count(const Shape& shape);

/// Returns `sample` with a batch axis of `rows` in front.
Shape batched(std::int64_t rows, const Shape& sample);

/// Formats a shape for messages, as in "28x28x1".
std::string shape_text(const Shape& shape);

}  // namespace halay
