#pragma once

#include "collectives/schedule/schedule.h"

// Each algorithm is a pure function: no MPI, no memory, no state.
namespace halay::collectives {

/// Some ranks in a circle, as one of them sees it.
struct RankRing {
  std::vector<int> ranks;
  /// This rank's index in `ranks`.
  int position = 0;

  int size() const { return static_cast<int>(ranks.size()); }
  /// The place `steps` further round, in either direction.
  int position_at(int steps) const { return ((position + steps) % size() + size()) % size(); }
};

/// Shards, given by place, travel round the ring, gather one rank's values at each stop, and end
/// on their owner.
Schedule ring_reduce_scatter(const RankRing& ring, const std::vector<Range>& shards);

/// Each shard travels round the ring from its owner. Cut into segments, even a single shard keeps
/// all links busy, so this is also the broadcast.
Schedule ring_allgather(const RankRing& ring, const std::vector<Range>& shards);

/// An allreduce in log2(P) rounds, each of which swaps and reduces all of `range`. Beyond a power
/// of two, a rank hands its values to a neighbour, and gets the result back.
Schedule recursive_doubling(const RankRing& ring, Range range);

/// In round k a rank sends to the one k places on, and receives from the one k places back.
Schedule pairwise_exchange(const RankRing& ring, const std::vector<Range>& outgoing,
                           const std::vector<Range>& incoming);

}  // namespace halay::collectives
