#pragma once

#include <span>

#include "core/graph/parameters.h"

namespace halay {

/// Cuts an arena into buckets, only at `tensor_ends` (ascending). A bucket closes as soon as it
/// holds `bucket_elements`; the last one takes what is left.
std::vector<Range> plan_buckets(std::span<const std::int64_t> tensor_ends,
                                std::int64_t bucket_elements);

/// Returns the slices of the gradient arena that are reduced one after another. With one rank they
/// end between layers. With more they end a little earlier, where they divide into equal shards.
std::vector<Range> gradient_buckets(const ParameterLayout& layout, std::int64_t bucket_bytes,
                                    int ranks, bool statistics_apart);

/// Cuts the weights' arena into the blocks in which a sharded model's parameters travel.
std::vector<Range> parameter_blocks(const ParameterLayout& layout, int ranks);

}  // namespace halay
