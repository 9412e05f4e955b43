#include <bit>
#include <numeric>

#include "collectives/schedule/route.h"
#include "core/comm/collective_traits.h"
#include "tests/collectives/checker.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using namespace collectives;  // NOLINT(google-build-using-namespace)
using Kind = Collective::Kind;

/// Returns four topologies: a single host, a host for each rank, hosts of four ranks, and uneven
/// hosts whose ranks are interleaved.
std::vector<std::vector<int>> topologies_of(int ranks) {
  std::vector<std::vector<int>> topologies(4);
  for (int rank = 0; rank < ranks; ++rank) {
    topologies[0].push_back(0);
    topologies[1].push_back(rank);
    topologies[2].push_back(rank / 4);
    topologies[3].push_back(rank % 7 % 3);
  }
  return topologies;
}

SymbolicRank symbolic_rank(int rank, std::int64_t elements) {
  SymbolicRank state;
  for (std::int64_t index = 0; index < elements; ++index)
    state.buffer.push_back({std::uint64_t{1} << rank, index});
  return state;
}

/// Runs the collective symbolically, in segments of 2 elements. An alltoall's result is stored
/// after its buffer.
std::vector<SymbolicRank> run_route(const Collective& collective, const std::vector<int>& hosts,
                                    Algorithm algorithm) {
  const auto size = static_cast<int>(hosts.size());
  std::vector<SymbolicRank> ranks;
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(symbolic_rank(
        rank, collective.buffer.elements + (collective.kind == Kind::kAlltoall
                                                ? receive_ranges(collective, rank, size).back().end
                                                : 0)));
    for (const Stage& stage : plan_route(collective, HostTopology(hosts, rank), algorithm).stages) {
      ranks.back().pipelines.push_back(make_pipeline(stage.schedule(), 2));
    }
  }
  run_symbolically(ranks);
  return ranks;
}

Symbol due_at(const Collective& collective, int owner, std::int64_t index, int size) {
  return {is_reduction(collective) ? UINT64_MAX >> (64 - size) : std::uint64_t{1} << owner, index};
}

bool holds_the_result(const std::vector<SymbolicRank>& ranks, const Collective& collective) {
  const auto size = static_cast<int>(ranks.size());
  const std::vector<Range> shards = shards_of(collective, size);
  bool right = true;
  for (int rank = 0; rank < size; ++rank) {
    for (int owner = 0; owner < size; ++owner) {
      // An alltoall's own part is a local copy.
      if (collective.kind == Kind::kAlltoall
              ? owner == rank
              : collective.kind == Kind::kReduceScatter && owner != rank)
        continue;
      const Range source = shards[collective.kind == Kind::kAlltoall ? rank : owner];
      const std::int64_t target = collective.kind == Kind::kAlltoall
                                      ? collective.buffer.elements + owner * source.size()
                                      : source.begin;
      for (std::int64_t i = 0; i < source.size(); ++i)
        right = right &&
                ranks[rank].buffer[target + i] == due_at(collective, owner, source.begin + i, size);
    }
  }
  return right;
}

/// Counts the elements sent between ranks whose entries in `places` differ.
std::int64_t elements_sent(const std::vector<SymbolicRank>& ranks, const std::vector<int>& places) {
  std::int64_t sent = 0;
  for (std::size_t from = 0; from < ranks.size(); ++from) {
    for (std::size_t to = 0; to < ranks.size(); ++to)
      sent += places[from] == places[to] ? 0 : ranks[from].sent[to];
  }
  return sent;
}

TEST_CASE(
    "every route, for 1 to 64 ranks: no deadlock, each contribution once, the expected bytes") {
  const int size = GENERATE(range(1, 65));
  const std::vector<int> each_alone = topologies_of(size)[1];
  for (const std::vector<int>& hosts : topologies_of(size)) {
    for (const std::int64_t elements : {size - 1, 3 * size + 2}) {
      CAPTURE(hosts, elements);
      const auto check = [&](Collective collective, Algorithm algorithm, std::int64_t buffers_sent,
                             const std::vector<int>& places) {
        CAPTURE(name_of(collective.kind), name_of(algorithm));
        collective.buffer.elements = elements;
        const std::vector<SymbolicRank> ranks = run_route(collective, hosts, algorithm);
        CHECK(holds_the_result(ranks, collective));
        CHECK(elements_sent(ranks, places) == buffers_sent * elements);
      };
      const std::int64_t others = size - 1;
      const std::int64_t host_count = *std::max_element(hosts.begin(), hosts.end()) + 1;
      const std::int64_t power = std::bit_floor(static_cast<unsigned>(size));
      check({Kind::kAllreduce}, Algorithm::kRing, 2 * others, each_alone);
      check({Kind::kAllreduce}, Algorithm::kHierarchy, 2 * (host_count - 1), hosts);
      check({Kind::kAllreduce}, Algorithm::kDoubling,
            power * std::countr_zero(static_cast<unsigned>(power)) + 2 * (size - power),
            each_alone);
      check({.kind = Kind::kBroadcast, .root = size / 3}, Algorithm::kRing, others, each_alone);
      check({Kind::kAlltoall}, Algorithm::kRing, others, each_alone);
      std::vector<std::int64_t> uneven(size);
      for (std::int64_t element = 0; element < elements; ++element)
        ++uneven[element * element % size];
      for (const Kind kind : {Kind::kReduceScatter, Kind::kAllgather}) {
        check({kind}, Algorithm::kRing, others, each_alone);
        check({.kind = kind, .sizes = uneven}, Algorithm::kRing, others, each_alone);
      }
    }
  }
}

TEST_CASE("the checker finds a deadlock, and a rank that is counted twice") {
  const auto run_on_two = [](const auto& schedule_with) {
    std::vector ranks{symbolic_rank(0, 1), symbolic_rank(1, 1)};
    for (const int rank : {0, 1})
      ranks[rank].pipelines = {make_pipeline(schedule_with(Transfer{1 - rank, {0, 1}}), 1)};
    run_symbolically(ranks);
  };
  CHECK_THROWS_WITH(run_on_two([](Transfer peer) {
                      return Schedule{{.send = peer}, {.receive = peer}};
                    }),
                    "deadlock");
  CHECK_THROWS_WITH(run_on_two([](Transfer peer) {
                      return Schedule(2, {peer, peer, Arrival::kReduce});
                    }),
                    "a sum counts a rank twice");
}

TEST_CASE("the choice of algorithm follows size and host topology") {
  const auto methods = [](const std::vector<int>& hosts, std::int64_t bytes) {
    HostTopology topology(hosts, 0);
    topology.shares_memory = true;
    std::vector<Stage::Method> found;
    for (const Stage& stage :
         plan_route({Kind::kAllreduce, {nullptr, bytes}}, topology, Algorithm::kAuto).stages)
      found.push_back(stage.method);
    return found;
  };
  using enum Stage::Method;
  CHECK(methods({0, 1, 2}, 8192).empty());
  CHECK(methods({0, 1, 2}, 8193) == std::vector{kRing});
  CHECK(methods({0, 1, 2, 3, 4}, 8193) == std::vector{kDoubling});
  CHECK(methods({0, 0, 0}, 8193) == std::vector{kSharedMemory});
  CHECK(methods({0, 0, 1}, 8193) == std::vector{kSharedMemory, kRing, kSharedMemory});
}

TEST_CASE("a ring goes host by host") {
  CHECK(HostTopology({7, 3, 7, 3, 5}, 2).all.ranks == std::vector{0, 2, 1, 3, 4});
}

TEST_CASE("the ring of three, worked by hand") {
  // The shards of 7 elements are [0, 3), [3, 5) and [5, 7).
  const Schedule expected{{{2, {0, 3}}, {0, {5, 7}}, Arrival::kReduce},
                          {{2, {5, 7}}, {0, {3, 5}}, Arrival::kReduce},
                          {{2, {3, 5}}, {0, {0, 3}}, Arrival::kCopy},
                          {{2, {0, 3}}, {0, {5, 7}}, Arrival::kCopy}};
  CHECK(plan_route({Kind::kAllreduce, {nullptr, 7}}, HostTopology({0, 1, 2}, 1), Algorithm::kRing)
            .stages[0]
            .schedule() == expected);
}

TEST_CASE("a segment is passed on as soon as it has arrived") {
  const Pipeline pipeline = make_pipeline(ring_allgather({{0, 1, 2}, 1}, {{0, 10}, {}, {}}), 4);
  REQUIRE(pipeline.sends.size() == 3);
  CHECK(pipeline.sends[2].range == Range{8, 10});
  for (std::int64_t index = 0; index < 3; ++index) {
    CHECK(pipeline.sends[index].after_receives == index + 1);
  }
}

}  // namespace
}  // namespace halay::test
