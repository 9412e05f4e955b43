#include "collectives/schedule/route.h"

#include <algorithm>
#include <map>

#include "core/comm/collective_traits.h"

namespace halay::collectives {
namespace {

using Kind = Collective::Kind;
using Method = Stage::Method;

RankRing ring_of(std::vector<int> ranks, int own_rank) {
  const auto position = std::find(ranks.begin(), ranks.end(), own_rank) - ranks.begin();
  return {std::move(ranks), static_cast<int>(position)};
}

/// Returns one shard for each rank of the smallest host. These shards are called lanes.
std::vector<Range> lanes_of(std::int64_t elements, std::int64_t granule,
                            const HostTopology& topology) {
  int lanes = topology.own_host.size();
  for (const std::vector<int>& host : topology.hosts)
    lanes = std::min(lanes, static_cast<int>(host.size()));
  return even_shards({0, elements}, lanes, granule);
}

std::vector<Range> by_position(const std::vector<Range>& by_rank, const RankRing& ring,
                               std::int64_t offset = 0) {
  std::vector<Range> ranges;
  for (const int rank : ring.ranks)
    ranges.push_back({by_rank[rank].begin + offset, by_rank[rank].end + offset});
  return ranges;
}

/// Returns a hierarchical allreduce, or one half of it. Each host reduce-scatters the buffer into
/// lanes. Each lane is then allreduced by a ring across the hosts, and each host allgathers the
/// lanes.
std::vector<Stage> hierarchy(const Collective& collective, const HostTopology& topology) {
  const bool reduces = is_reduction(collective);
  const bool gathers = collective.kind != Kind::kReduceScatter;
  const std::vector<Range> lanes =
      lanes_of(collective.buffer.elements, collective.granule, topology);
  Stage within{.method = topology.shares_memory ? Method::kSharedMemory : Method::kRing,
               .ring = topology.own_host,
               .shards = lanes};
  within.shards.resize(topology.own_host.size());
  std::vector<Stage> stages;
  if (reduces) stages.emplace_back(within).reduces = true;
  if (const int lane = topology.own_host.position; lane < std::ssize(lanes)) {
    std::vector<int> ranks;
    for (const std::vector<int>& host : topology.hosts) ranks.push_back(host[lane]);
    const RankRing across = ring_of(std::move(ranks), topology.rank);
    stages.push_back({.ring = across,
                      .shards = even_shards(lanes[lane], across.size(), collective.granule),
                      .reduces = reduces,
                      .gathers = gathers,
                      .compressed = collective.compression != Compression::kNone});
  }
  if (gathers) stages.emplace_back(within).gathers = true;
  return stages;
}

Stage in_rank_order(const Collective& collective, const HostTopology& topology,
                    Algorithm algorithm) {
  const bool is_shared =
      topology.hosts.size() == 1 && topology.shares_memory && algorithm != Algorithm::kRing;
  const std::int64_t end = collective.buffer.elements;
  return {.method = is_shared ? Method::kSharedMemory : Method::kByRank,
          .ring = topology.all,
          .shards = shards_of(collective, topology.all.size()),
          .reduces = true,
          .incoming = {{end, end + collective.result.elements}}};
}

std::vector<Stage> stages_for(const Collective& collective, const HostTopology& topology,
                              Algorithm algorithm) {
  const RankRing& all = topology.all;
  const std::int64_t elements = collective.buffer.elements;
  if (collective.kind == Kind::kAlltoall) {
    return {{.method = Method::kPairwise,
             .ring = all,
             .shards = by_position(send_ranges(collective, topology.rank, all.size()), all),
             .incoming = by_position(receive_ranges(collective, topology.rank, all.size()), all,
                                     elements)}};
  }
  if (collective.order == Order::kByRank) return {in_rank_order(collective, topology, algorithm)};
  const bool as_allreduce =
      collective.kind == Kind::kAllreduce || collective.order == Order::kAsAllreduce;
  Stage stage{.ring = all,
              .shards = by_position(shards_of(collective, all.size()), all),
              .reduces = is_reduction(collective),
              .gathers = collective.kind != Kind::kReduceScatter,
              .compressed = collective.compression != Compression::kNone};
  if (algorithm == Algorithm::kRing) return {stage};
  // A ring needs more rounds as hosts are added, so the size up to which recursive doubling is
  // faster grows with the host count.
  const std::int64_t few_bytes =
      std::min<std::int64_t>(std::ssize(topology.hosts), 128) * (2 << 10);
  const bool small = algorithm == Algorithm::kAuto && topology.hosts.size() > 1 &&
                     collective.buffer.bytes() <= few_bytes;
  if (as_allreduce && stage.reduces && (small || algorithm == Algorithm::kDoubling)) {
    stage.method = Method::kDoubling;
    stage.shards = {{0, elements}};
    // Compression would give a rounded result to the extra ranks that only receive it, and an
    // unrounded one to the others.
    stage.compressed = false;
  } else if (topology.hosts.size() == 1) {
    stage.method = topology.shares_memory ? Method::kSharedMemory : Method::kRing;
    stage.compressed = false;
  } else if (as_allreduce) {
    return hierarchy(collective, topology);
  }
  return {stage};
}

}  // namespace

HostTopology::HostTopology(const std::vector<int>& host_ids, int own_rank) : rank(own_rank) {
  std::map<int, std::size_t> host_indices;
  for (std::size_t peer = 0; peer < host_ids.size(); ++peer) {
    const auto [entry, is_new] = host_indices.emplace(host_ids[peer], hosts.size());
    (is_new ? hosts.emplace_back() : hosts[entry->second]).push_back(static_cast<int>(peer));
  }
  std::vector<int> order;
  for (const std::vector<int>& host : hosts) order.insert(order.end(), host.begin(), host.end());
  all = ring_of(std::move(order), rank);
  own_host = ring_of(hosts[host_indices[host_ids[rank]]], rank);
}

Schedule Stage::schedule() const {
  if (method == Method::kDoubling) return recursive_doubling(ring, shards[0]);
  if (method == Method::kPairwise) return pairwise_exchange(ring, shards, incoming);
  if (method == Method::kByRank) return reduce_scatter_by_rank(shards, incoming[0]);
  Schedule rounds = reduces ? ring_reduce_scatter(ring, shards) : Schedule();
  for (const Round& round : gathers ? ring_allgather(ring, shards) : Schedule())
    rounds.push_back(round);
  return rounds;
}

Route plan_route(const Collective& collective, const HostTopology& topology, Algorithm algorithm) {
  Route route{.handshake_in_shared_memory = topology.shares_memory && topology.hosts.size() == 1};
  if (collective.check_only || collective.kind == Kind::kBarrier) return route;
  // In shared memory each rank reads every other rank's payload, so the cost grows with the rank
  // count.
  const std::int64_t bytes =
      collective.buffer.bytes() * (route.handshake_in_shared_memory ? topology.all.size() / 2 : 1);
  route.ends_with_handshake = algorithm == Algorithm::kAuto && collective.kind != Kind::kAlltoall &&
                              collective.order != Order::kByRank &&
                              bytes <= Route::kMostHandshakeBytes;
  if (!route.ends_with_handshake) route.stages = stages_for(collective, topology, algorithm);
  std::erase_if(route.stages, [](const Stage& stage) { return stage.ring.size() == 1; });
  return route;
}

std::vector<Range> allreduce_shards(std::int64_t elements, std::int64_t granule,
                                    const HostTopology& topology, Algorithm algorithm) {
  if (algorithm == Algorithm::kRing || topology.hosts.size() == 1)
    return even_shards({0, elements}, topology.all.size(), granule);
  std::vector<Range> shards(topology.all.size());
  const std::vector<Range> lanes = lanes_of(elements, granule, topology);
  const auto hosts = static_cast<int>(topology.hosts.size());
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
    const std::vector<Range> across = even_shards(lanes[lane], hosts, granule);
    for (int host = 0; host < hosts; ++host) shards[topology.hosts[host][lane]] = across[host];
  }
  return shards;
}

}  // namespace halay::collectives
