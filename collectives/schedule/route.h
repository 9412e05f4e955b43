#pragma once

#include "collectives/schedule/algorithms.h"
#include "halay/comm/collective.h"

// A route says which algorithms run a collective. It depends only on the collective and the host
// topology, so results are reproducible.
namespace halay::collectives {

/// Describes which ranks share a host, from the view of one rank.
struct HostTopology {
  /// `host_ids` has one id for each rank. Ranks on the same host have equal ids.
  HostTopology(const std::vector<int>& host_ids, int own_rank);

  int rank;
  /// Lists the ranks of each host, in ascending order.
  std::vector<std::vector<int>> hosts;
  /// Holds all ranks, ordered by host so that the ring enters and leaves each host once.
  RankRing all;
  RankRing own_host;
  /// Whether the ranks of each host communicate through shared memory.
  bool shares_memory = false;
};

/// One step of a collective, which runs on some or all of its ranks.
struct Stage {
  enum class Method : std::uint8_t { kSharedMemory, kRing, kDoubling, kPairwise, kByRank };

  Method method = Method::kRing;
  RankRing ring;
  /// Holds the shard of each position in the ring. For kDoubling it holds only the whole buffer,
  /// for kPairwise the ranges to send, and for kByRank the shard of each rank.
  std::vector<Range> shards;
  /// `reduces` reduces each shard onto its owner, and `gathers` then copies it to all ranks.
  bool reduces = false;
  bool gathers = false;
  /// For kPairwise, the ranges to receive, and for kByRank the sum. Indices past the end of the
  /// buffer refer to `Collective::result`.
  std::vector<Range> incoming;
  bool compressed = false;

  /// Returns the stage as rounds of messages. For kSharedMemory it returns the equivalent ring.
  Schedule schedule() const;
};

/// Every collective begins with a handshake, in which the ranks compare their arguments: in shared
/// memory on one host, and otherwise by recursive doubling. A small collective sends its data with
/// the handshake and needs no stages.
struct Route {
  static constexpr std::int64_t kMostHandshakeBytes = 8 << 10;

  bool handshake_in_shared_memory = false;
  bool ends_with_handshake = false;
  std::vector<Stage> stages;
};

/// With kAuto, the handshake carries the data if it fits. Otherwise one host uses shared memory.
/// Between hosts, an allreduce uses recursive doubling up to 2 KiB for each host, and beyond that
/// the hierarchy, which is a plain ring if each host has one rank. Other collectives between hosts
/// use the ring, unless they are halves of an allreduce or sum in rank order.
Route plan_route(const Collective& collective, const HostTopology& topology, Algorithm algorithm);

/// Returns the range that each rank owns between the two halves of an allreduce.
std::vector<Range> allreduce_shards(std::int64_t elements, std::int64_t granule,
                                    const HostTopology& topology, Algorithm algorithm);

}  // namespace halay::collectives
