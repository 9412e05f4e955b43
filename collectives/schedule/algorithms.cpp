#include "collectives/schedule/algorithms.h"

#include <bit>

namespace halay::collectives {
namespace {

/// One lap: each round passes on the shard that the round before brought in.
Schedule ring_lap(const Team& team, const std::vector<Range>& shards, int first_shard_offset,
                  Arrival arrival) {
  Schedule schedule;
  for (int round = 0; round < team.size() - 1; ++round) {
    schedule.push_back(
        {.send = {team.ranks[team.along(1)], shards[team.along(first_shard_offset - round)]},
         .receive = {team.ranks[team.along(-1)],
                     shards[team.along(first_shard_offset - round - 1)]},
         .arrival = arrival});
  }
  return schedule;
}

}  // namespace

Schedule ring_reduce_scatter(const Team& team, const std::vector<Range>& shards) {
  return ring_lap(team, shards, -1, Arrival::kReduce);
}

Schedule ring_allgather(const Team& team, const std::vector<Range>& shards) {
  return ring_lap(team, shards, 0, Arrival::kCopy);
}

Schedule recursive_doubling(const Team& team, Range range) {
  const auto with = [&](int place) { return Transfer{team.ranks[place], range}; };
  const auto active = static_cast<int>(std::bit_floor(team.ranks.size()));
  const int pairs = team.size() - active;
  const bool paired = team.place < 2 * pairs;
  if (paired && team.place % 2 == 1)
    return {{.send = with(team.place - 1)}, {.receive = with(team.place - 1)}};

  Schedule schedule;
  if (paired) schedule.push_back({.receive = with(team.place + 1), .arrival = Arrival::kReduce});
  const int number = paired ? team.place / 2 : team.place - pairs;
  for (int bit = 1; bit < active; bit *= 2) {
    const int other = number ^ bit;
    const Transfer swap = with(other < pairs ? 2 * other : other + pairs);
    schedule.push_back({swap, swap, Arrival::kReduce});
  }
  if (paired) schedule.push_back({.send = with(team.place + 1)});
  return schedule;
}

Schedule pairwise_exchange(const Team& team, const std::vector<Range>& outgoing,
                           const std::vector<Range>& incoming) {
  Schedule schedule;
  for (int distance = 1; distance < team.size(); ++distance) {
    const int to = team.along(distance);
    const int from = team.along(-distance);
    schedule.push_back({{team.ranks[to], outgoing[to]}, {team.ranks[from], incoming[from]}});
  }
  return schedule;
}

}  // namespace halay::collectives
