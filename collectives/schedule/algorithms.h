#pragma once

#include "collectives/schedule/schedule.h"

// Each algorithm is a pure function: no MPI, no memory, no state.
namespace halay {

/// A rank's seat in its group.
struct Seat {
  int rank = 0;
  int size = 1;

  /// The rank `steps` further round the ring, in either direction.
  int along(int steps) const { return ((rank + steps) % size + size) % size; }
};

/// Shards travel round the ring, gathering one rank's values at each stop, and end on their owner.
Schedule ring_reduce_scatter(Seat seat, std::int64_t elements);

/// Each shard travels round the ring from its owner.
Schedule ring_allgather(Seat seat, std::int64_t elements);

/// Reduce-scatter, then allgather. Each element is reduced on one rank only and then copied, so
/// all ranks end with the same bits.
Schedule ring_allreduce(Seat seat, std::int64_t elements);

/// Passes the buffer round the ring from `root`. Cut into segments, all links work at once.
Schedule ring_broadcast(Seat seat, std::int64_t elements, int root);

/// On a buffer of one element. After round k a rank has heard from the 2^(k+1) - 1 before it.
Schedule dissemination_barrier(Seat seat);

}  // namespace halay
