#pragma once

#include <cstdint>
#include <vector>

#include "halay/base/range.h"
#include "halay/base/shape.h"

namespace halay {

/// Cuts `rows` of axis 0 into ranges of a few MiB each, so that a large tensor can be handled
/// piece by piece. By default it cuts all rows.
std::vector<Range> pieces_of(const Shape& shape, Range rows = {0, INT64_MAX});

}  // namespace halay
