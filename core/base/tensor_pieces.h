#pragma once

#include <cstdint>
#include <vector>

#include "halay/base/tensor.h"

namespace halay {

/// Cuts `rows` of axis 0 into ranges of a few MiB each, so that a large tensor can be handled
/// piece by piece. By default it cuts all rows.
std::vector<Range> pieces_of(const Shape& shape, Range rows = {0, INT64_MAX});

/// Gives every tensor its own values, in place of a function that fetches them.
void fetch_all(NamedTensors& tensors);

}  // namespace halay
