#pragma once

#include "collectives/schedule/schedule.h"

// Each algorithm is a pure function that returns one rank's schedule. It calls no MPI and touches
// no buffer.
namespace halay::collectives {

/// Some ranks in ring order, with this rank's position in the ring.
struct RankRing {
  std::vector<int> ranks;
  /// This rank's index in `ranks`.
  int position = 0;

  int size() const { return static_cast<int>(ranks.size()); }
  /// Returns the position `steps` after this rank's, wrapping around. `steps` may be negative.
  int position_at(int steps) const { return ((position + steps) % size() + size()) % size(); }
};

/// Each shard travels around the ring, accumulates each rank's values, and ends on its owner.
/// `shards` is indexed by position in the ring.
Schedule ring_reduce_scatter(const RankRing& ring, const std::vector<Range>& shards);

/// Each shard travels around the ring from its owner. This also serves as the broadcast, since even
/// a single shard keeps all links busy once it is cut into segments.
Schedule ring_allgather(const RankRing& ring, const std::vector<Range>& shards);

/// Returns an allreduce in log2(P) rounds, each of which swaps and reduces all of `range`. If P is
/// not a power of two, each extra rank sends its values to a neighbour and receives the result from
/// it.
Schedule recursive_doubling(const RankRing& ring, Range range);

/// Each rank sends every shard straight to its owner, which adds the terms to `sum` in the order of
/// the ranks, its own among them. `shards` is indexed by rank.
Schedule reduce_scatter_by_rank(const std::vector<Range>& shards, Range sum);

/// In round k, a rank sends to the rank k positions ahead, and receives from the rank k positions
/// behind.
Schedule pairwise_exchange(const RankRing& ring, const std::vector<Range>& outgoing,
                           const std::vector<Range>& incoming);

}  // namespace halay::collectives
