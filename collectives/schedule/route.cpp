#include "collectives/schedule/route.h"

#include <algorithm>
#include <map>

namespace halay::collectives {
namespace {

using Kind = Collective::Kind;
using Way = Stage::Way;

Team team_of(std::vector<int> ranks, int own_rank) {
  const auto place = std::find(ranks.begin(), ranks.end(), own_rank) - ranks.begin();
  return {std::move(ranks), static_cast<int>(place)};
}

/// `range` in `parts` even shards, then empty ones up to `count`.
std::vector<Range> cut(Range range, int parts, int count) {
  std::vector<Range> shards(count);
  for (int part = 0; part < parts; ++part) {
    const Range share = share_of(range.size(), parts, part);
    shards[part] = {range.begin + share.begin, range.begin + share.end};
  }
  return shards;
}

std::vector<Range> by_place(const std::vector<Range>& by_rank, const Team& team,
                            std::int64_t offset = 0) {
  std::vector<Range> ranges;
  for (const int rank : team.ranks)
    ranges.push_back({by_rank[rank].begin + offset, by_rank[rank].end + offset});
  return ranges;
}

/// Each host reduces the buffer into as many lanes as the smallest host has ranks. Each lane is
/// then a ring across the hosts, and each host gathers the lanes again.
std::vector<Stage> hierarchy(const Collective& collective, const Layout& layout) {
  int lanes = layout.own_host.size();
  for (const std::vector<int>& host : layout.hosts)
    lanes = std::min(lanes, static_cast<int>(host.size()));
  const Stage within{.way = layout.shares_memory ? Way::kSharedMemory : Way::kRing,
                     .team = layout.own_host,
                     .shards = cut({0, collective.buffer.elements}, lanes, layout.own_host.size())};
  std::vector<Stage> stages(2, within);
  stages.front().reduces = stages.back().gathers = true;
  if (const int lane = layout.own_host.place; lane < lanes) {
    std::vector<int> ranks;
    for (const std::vector<int>& host : layout.hosts) ranks.push_back(host[lane]);
    const Team across = team_of(std::move(ranks), layout.rank);
    stages.insert(stages.begin() + 1,
                  {.team = across,
                   .shards = cut(within.shards[lane], across.size(), across.size()),
                   .reduces = true,
                   .gathers = true,
                   .compressed = collective.compression != Compression::kNone});
  }
  return stages;
}

std::vector<Stage> stages_for(const Collective& collective, const Layout& layout,
                              Algorithm algorithm) {
  const Team& all = layout.all;
  const std::int64_t elements = collective.buffer.elements;
  if (collective.kind == Kind::kAlltoall) {
    return {{.way = Way::kPairwise,
             .team = all,
             .shards = by_place(collective.outgoing(layout.rank, all.size()), all),
             .incoming = by_place(collective.incoming(layout.rank, all.size()), all, elements)}};
  }
  Stage stage{.team = all,
              .shards = by_place(collective.shards(all.size()), all),
              .reduces = collective.reduces(),
              .gathers = collective.kind != Kind::kReduceScatter,
              .compressed = collective.compression != Compression::kNone};
  if (algorithm == Algorithm::kRing) return {stage};
  // A ring's rounds grow with the hosts, so with more of them doubling stays ahead for longer.
  const std::int64_t few_bytes = std::min<std::int64_t>(std::ssize(layout.hosts), 128) * (2 << 10);
  const bool small = algorithm == Algorithm::kAuto && layout.hosts.size() > 1 &&
                     collective.buffer.bytes() <= few_bytes;
  if (collective.kind == Kind::kAllreduce && (small || algorithm == Algorithm::kDoubling)) {
    stage.way = Way::kDoubling;
    stage.shards = {{0, elements}};
    // Ranks that are handed the result would get it rounded, and the others not.
    stage.compressed = false;
  } else if (layout.hosts.size() == 1) {
    stage.way = layout.shares_memory ? Way::kSharedMemory : Way::kRing;
    stage.compressed = false;
  } else if (collective.kind == Kind::kAllreduce) {
    return hierarchy(collective, layout);
  }
  return {stage};
}

}  // namespace

Layout::Layout(const std::vector<int>& host_ids, int own_rank) : rank(own_rank) {
  std::map<int, std::size_t> places;
  for (std::size_t peer = 0; peer < host_ids.size(); ++peer) {
    const auto [place, is_new] = places.emplace(host_ids[peer], hosts.size());
    (is_new ? hosts.emplace_back() : hosts[place->second]).push_back(static_cast<int>(peer));
  }
  std::vector<int> order;
  for (const std::vector<int>& host : hosts) order.insert(order.end(), host.begin(), host.end());
  all = team_of(std::move(order), rank);
  own_host = team_of(hosts[places[host_ids[rank]]], rank);
}

Schedule Stage::schedule() const {
  if (way == Way::kDoubling) return recursive_doubling(team, shards[0]);
  if (way == Way::kPairwise) return pairwise_exchange(team, shards, incoming);
  Schedule rounds = reduces ? ring_reduce_scatter(team, shards) : Schedule();
  for (const Round& round : gathers ? ring_allgather(team, shards) : Schedule())
    rounds.push_back(round);
  return rounds;
}

Route plan_route(const Collective& collective, const Layout& layout, Algorithm algorithm) {
  Route route{.opens_in_shared_memory = layout.shares_memory && layout.hosts.size() == 1};
  if (collective.check_only || collective.kind == Kind::kBarrier) return route;
  // In shared memory every rank reads every other's data, so the sum of them counts.
  const std::int64_t bytes =
      collective.buffer.bytes() * (route.opens_in_shared_memory ? layout.all.size() / 2 : 1);
  route.ends_with_opening = algorithm == Algorithm::kAuto && collective.kind != Kind::kAlltoall &&
                            bytes <= Route::kMostOpeningBytes;
  if (!route.ends_with_opening) route.stages = stages_for(collective, layout, algorithm);
  std::erase_if(route.stages, [](const Stage& stage) { return stage.team.size() == 1; });
  return route;
}

}  // namespace halay::collectives
