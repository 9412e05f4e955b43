#pragma once

#include <vector>

#include "halay/comm/collective.h"

// What communicators derive from a Collective. `ranks` is the size of the group.

namespace halay {

inline bool is_reduction(const Collective& collective) {
  return collective.kind == Collective::Kind::kAllreduce ||
         collective.kind == Collective::Kind::kReduceScatter;
}

/// Returns whether `collective` is an average whose sum may overflow the buffer's type.
bool sum_may_overflow(const Collective& collective);

/// Cuts `range` into `count` shards, at multiples of `granule` from its start.
std::vector<Range> even_shards(Range range, int count, std::int64_t granule = 1);

/// Returns the range of the buffer that each rank owns. In a broadcast, the root owns all of it.
std::vector<Range> shards_of(const Collective& collective, int ranks);

/// Returns the range of its buffer that `rank` sends to each peer in an alltoall.
std::vector<Range> send_ranges(const Collective& collective, int rank, int ranks);

/// Returns the range of its result that `rank` receives from each peer in an alltoall.
std::vector<Range> receive_ranges(const Collective& collective, int rank, int ranks);

/// Throws InputError if the root, sizes, compression, order or result of `collective` is invalid.
void check_collective(const Collective& collective, int rank, int ranks);

}  // namespace halay
