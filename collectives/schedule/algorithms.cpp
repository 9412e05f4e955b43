#include "collectives/schedule/algorithms.h"

namespace halay {
namespace {

/// One lap: each round passes on the shard that the round before brought in.
Schedule ring_lap(Seat seat, std::int64_t elements, int first_shard_offset, Arrival arrival) {
  const auto shard = [&](int offset) { return share_of(elements, seat.size, seat.along(offset)); };
  Schedule schedule;
  for (int round = 0; round < seat.size - 1; ++round) {
    schedule.push_back({.send = {seat.along(1), shard(first_shard_offset - round)},
                        .receive = {seat.along(-1), shard(first_shard_offset - round - 1)},
                        .arrival = arrival});
  }
  return schedule;
}

}  // namespace

Schedule ring_reduce_scatter(Seat seat, std::int64_t elements) {
  return ring_lap(seat, elements, -1, Arrival::kReduce);
}

Schedule ring_allgather(Seat seat, std::int64_t elements) {
  return ring_lap(seat, elements, 0, Arrival::kCopy);
}

Schedule ring_allreduce(Seat seat, std::int64_t elements) {
  Schedule schedule = ring_reduce_scatter(seat, elements);
  for (const Round& round : ring_allgather(seat, elements)) schedule.push_back(round);
  return schedule;
}

Schedule ring_broadcast(Seat seat, std::int64_t elements, int root) {
  const Range all{0, elements};
  Schedule schedule;
  if (seat.rank != root) schedule.push_back({.receive = {seat.along(-1), all}});
  if (seat.along(1) != root) schedule.push_back({.send = {seat.along(1), all}});
  return schedule;
}

Schedule dissemination_barrier(Seat seat) {
  const Range token{0, 1};
  Schedule schedule;
  for (int distance = 1; distance < seat.size; distance *= 2) {
    schedule.push_back({.send = {seat.along(distance), token},
                        .receive = {seat.along(-distance), token},
                        .arrival = Arrival::kReduce});
  }
  return schedule;
}

}  // namespace halay
