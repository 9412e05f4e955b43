#include "collectives/schedule/algorithms.h"

#include <algorithm>
#include <bit>

namespace halay::collectives {
namespace {

/// Returns one pass around the ring, in which each round forwards the shard that the previous round
/// received.
Schedule ring_pass(const RankRing& ring, const std::vector<Range>& shards, int first_shard_offset,
                   Arrival arrival) {
  Schedule schedule;
  for (int round = 0; round < ring.size() - 1; ++round) {
    schedule.push_back({.send = {ring.ranks[ring.position_at(1)],
                                 shards[ring.position_at(first_shard_offset - round)]},
                        .receive = {ring.ranks[ring.position_at(-1)],
                                    shards[ring.position_at(first_shard_offset - round - 1)]},
                        .arrival = arrival});
  }
  return schedule;
}

}  // namespace

Schedule ring_reduce_scatter(const RankRing& ring, const std::vector<Range>& shards) {
  return ring_pass(ring, shards, -1, Arrival::kReduce);
}

Schedule ring_allgather(const RankRing& ring, const std::vector<Range>& shards) {
  return ring_pass(ring, shards, 0, Arrival::kCopy);
}

Schedule recursive_doubling(const RankRing& ring, Range range) {
  const auto with = [&](int position) { return Transfer{ring.ranks[position], range}; };
  const auto active = static_cast<int>(std::bit_floor(ring.ranks.size()));
  const int pairs = ring.size() - active;
  const bool paired = ring.position < 2 * pairs;
  if (paired && ring.position % 2 == 1)
    return {{.send = with(ring.position - 1)}, {.receive = with(ring.position - 1)}};

  Schedule schedule;
  if (paired) schedule.push_back({.receive = with(ring.position + 1), .arrival = Arrival::kReduce});
  const int number = paired ? ring.position / 2 : ring.position - pairs;
  for (int bit = 1; bit < active; bit *= 2) {
    const int other = number ^ bit;
    const Transfer swap = with(other < pairs ? 2 * other : other + pairs);
    schedule.push_back({swap, swap, Arrival::kReduce});
  }
  if (paired) schedule.push_back({.send = with(ring.position + 1)});
  return schedule;
}

Schedule reduce_scatter_by_rank(const std::vector<Range>& shards, Range sum) {
  // All owners need rank 0's term first. Going stripe by stripe keeps the other links busy too.
  constexpr std::int64_t kStripeElements = 15 << 10;
  std::int64_t longest = 0;
  for (const Range shard : shards) longest = std::max(longest, shard.size());
  Schedule schedule;
  for (std::int64_t first = 0; first < longest; first += kStripeElements) {
    const auto stripe = [&](Range all) {
      return all.overlap({all.begin + first, all.begin + first + kStripeElements});
    };
    for (int peer = 0; peer < std::ssize(shards); ++peer)
      schedule.push_back({{peer, stripe(shards[peer])}, {peer, stripe(sum)}, Arrival::kReduce});
  }
  return schedule;
}

Schedule pairwise_exchange(const RankRing& ring, const std::vector<Range>& outgoing,
                           const std::vector<Range>& incoming) {
  Schedule schedule;
  for (int distance = 1; distance < ring.size(); ++distance) {
    const int to = ring.position_at(distance);
    const int from = ring.position_at(-distance);
    schedule.push_back({{ring.ranks[to], outgoing[to]}, {ring.ranks[from], incoming[from]}});
  }
  return schedule;
}

}  // namespace halay::collectives
