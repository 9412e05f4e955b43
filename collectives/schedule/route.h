#pragma once

#include "collectives/schedule/algorithms.h"
#include "halay/comm/collective.h"

// Which algorithms carry a collective. It is a fixed function of size and layout, so results
// repeat.
namespace halay::collectives {

/// Which ranks share a host, as one of them sees it.
struct HostTopology {
  /// `host_ids` has one for each rank, equal for ranks on one host.
  HostTopology(const std::vector<int>& host_ids, int own_rank);

  int rank;
  /// Each host's ranks, ascending.
  std::vector<std::vector<int>> hosts;
  /// All ranks, host by host, so that a ring enters and leaves each host once.
  RankRing all;
  RankRing own_host;
  /// Whether each host's ranks have memory in common.
  bool shares_memory = false;
};

/// A part of a collective, among some of its ranks.
struct Stage {
  enum class Method : std::uint8_t { kSharedMemory, kRing, kDoubling, kPairwise };

  Method method = Method::kRing;
  RankRing ring;
  /// By place. For kDoubling just one, the whole; for kPairwise, what goes out.
  std::vector<Range> shards;
  /// Whether shards are reduced onto their owners, and whether they are then copied to all.
  bool reduces = false;
  bool gathers = false;
  /// For kPairwise. Ranges beyond the buffer's end go on into the result.
  std::vector<Range> incoming;
  bool compressed = false;

  /// As messages. For kSharedMemory, a ring to the same effect.
  Schedule schedule() const;
};

/// Every collective begins with all ranks comparing what they were asked for: in shared memory on
/// one host, and otherwise by recursive doubling. A small one takes its data along.
struct Route {
  static constexpr std::int64_t kMostHandshakeBytes = 8 << 10;

  bool handshake_in_shared_memory = false;
  bool ends_with_handshake = false;
  std::vector<Stage> stages;
};

/// With kAuto: the opening alone, if the data fits; else shared memory on one host; else for an
/// allreduce doubling up to 2 KiB a host, and beyond that the hierarchy, which on hosts of one rank
/// is the ring; else the ring.
Route plan_route(const Collective& collective, const HostTopology& topology, Algorithm algorithm);

}  // namespace halay::collectives
