#pragma once

#include "halay/comm/collective.h"
#include "halay/graph/parameters.h"

namespace halay {

/// The slices of the gradient arena that are reduced one after another.
std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    Compression compression);

}  // namespace halay
