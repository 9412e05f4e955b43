#pragma once

#include "core/graph/parameters.h"
#include "halay/comm/collective.h"

namespace halay {

/// Returns the slices of the gradient arena that are reduced one after another.
std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    Compression compression);

}  // namespace halay
