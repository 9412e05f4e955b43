// These tests draw rank counts, hosts, sizes and segment lengths from fixed seeds. They reach the
// cases that the sweep in schedule_test.cpp leaves out, such as an uneven alltoall.
#include <array>
#include <map>
#include <numeric>

#include "collectives/schedule/route.h"
#include "tests/collectives/checker.h"
#include "tests/support/case_generator.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using Kind = Collective::Kind;
using Sizes = std::vector<std::int64_t>;

constexpr int kCases = 400;

/// A collective and the job that it runs in.
struct Case {
  Case(Kind kind, std::uint64_t seed) {
    CaseGenerator draw(seed);
    ranks = draw.between<int>(1, 20);
    const std::int64_t most_hosts = draw.between(1, ranks);
    for (int rank = 0; rank < ranks; ++rank) hosts.push_back(draw.between<int>(1, most_hosts));
    algorithm = std::array{Algorithm::kAuto, Algorithm::kRing, Algorithm::kHierarchy,
                           Algorithm::kDoubling}[draw.between(0, 3)];
    // With kAuto, a buffer of up to 8 KiB has no schedule, so those cases are larger.
    elements = algorithm == Algorithm::kAuto && kind != Kind::kAlltoall ? draw.between(1025, 1600)
                                                                        : draw.between(0, 70);
    segment_elements = draw.between(1 + elements / 50, 1 + elements / 2);
    collective.kind = kind;
    collective.buffer.type = DataType::kFloat64;
    if (kind == Kind::kBroadcast) collective.root = draw.between<int>(0, ranks - 1);
    if (kind == Kind::kAlltoall) {
      for (int pair = 0; pair < ranks * ranks; ++pair)
        collective.sizes.push_back(draw.between(0, 5));
    }
    if ((kind == Kind::kReduceScatter || kind == Kind::kAllgather) && draw.coin()) {
      collective.sizes.resize(ranks);
      for (std::int64_t left = elements; left > 0;) {
        const std::int64_t piece = draw.between(1, left);
        collective.sizes[draw.between(0, ranks - 1)] += piece;
        left -= piece;
      }
    }
  }

  /// For an alltoall, returns how many elements `from` sends to the ranks before `to`.
  std::int64_t sent_before(int from, int to) const {
    const auto row = collective.sizes.begin() + std::int64_t{from} * ranks;
    return std::accumulate(row, row + to, std::int64_t{0});
  }

  std::int64_t buffer_elements(int rank) const {
    return collective.kind == Kind::kAlltoall ? sent_before(rank, ranks) : elements;
  }

  /// Returns the elements that belong to `rank` in a reduce-scatter or an allgather.
  Range shard(int rank) const {
    const Sizes& sizes = collective.sizes;
    if (sizes.empty()) return share_of(elements, ranks, rank);
    const std::int64_t begin =
        std::accumulate(sizes.begin(), sizes.begin() + rank, std::int64_t{0});
    return {begin, begin + sizes[rank]};
  }

  /// Returns each rank's pipelines and first buffer. An alltoall's result follows its buffer.
  std::vector<SymbolicRank> plan() const {
    std::vector<SymbolicRank> states(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      Collective own = collective;
      own.buffer.elements = buffer_elements(rank);
      for (std::int64_t index = 0; index < own.buffer.elements; ++index)
        states[rank].buffer.push_back({std::uint64_t{1} << rank, index});
      for (int from = 0; own.kind == Kind::kAlltoall && from < ranks; ++from)
        states[rank].buffer.resize(states[rank].buffer.size() + own.sizes[from * ranks + rank]);
      for (const auto& stage : collectives::plan_route(own, {hosts, rank}, algorithm).stages) {
        states[rank].pipelines.push_back(
            collectives::make_pipeline(stage.schedule(), segment_elements));
      }
    }
    return states;
  }

  int ranks = 0;
  std::vector<int> hosts;
  Algorithm algorithm = Algorithm::kAuto;
  std::int64_t elements = 0;
  std::int64_t segment_elements = 0;
  Collective collective;
};

/// Returns whether `buffer`, from `place` on, holds the sums over `contributors` of `source`.
bool holds(const std::vector<Symbol>& buffer, std::int64_t place, std::uint64_t contributors,
           Range source) {
  for (std::int64_t index = source.begin; index < source.end; ++index) {
    if (buffer.at(place++) != Symbol{contributors, index}) return false;
  }
  return true;
}

bool holds_its_result(const Case& job, int rank, const std::vector<Symbol>& buffer) {
  const std::uint64_t all_ranks = (std::uint64_t{1} << job.ranks) - 1;
  const Kind kind = job.collective.kind;
  if (kind == Kind::kAllreduce) return holds(buffer, 0, all_ranks, {0, job.elements});
  if (kind == Kind::kBroadcast)
    return holds(buffer, 0, std::uint64_t{1} << job.collective.root, {0, job.elements});
  if (kind == Kind::kReduceScatter)
    return holds(buffer, job.shard(rank).begin, all_ranks, job.shard(rank));

  std::int64_t place = kind == Kind::kAlltoall ? job.buffer_elements(rank) : 0;
  for (int from = 0; from < job.ranks; ++from) {
    const Range source = kind == Kind::kAlltoall
                             ? Range{job.sent_before(from, rank), job.sent_before(from, rank + 1)}
                             : job.shard(from);
    // An alltoall copies a rank's own part locally, outside the schedule.
    const bool is_local = kind == Kind::kAlltoall && from == rank;
    if (!is_local && !holds(buffer, place, std::uint64_t{1} << from, source)) return false;
    place += source.size();
  }
  return true;
}

template <class Check>
void for_each_case(const Check& check) {
  int seed = 0;
  for (const Kind kind : {Kind::kAllreduce, Kind::kReduceScatter, Kind::kAllgather,
                          Kind::kBroadcast, Kind::kAlltoall}) {
    for (int count = 0; count < kCases; ++count) {
      const Case job(kind, ++seed);
      CAPTURE(seed, name_of(kind), name_of(job.algorithm), job.hosts, job.elements,
              job.segment_elements, job.collective.sizes);
      check(job);
    }
  }
}

TEST_CASE("random schedules end without deadlock, and each contribution counts exactly once") {
  for_each_case([](const Case& job) {
    std::vector<SymbolicRank> states = job.plan();
    REQUIRE_NOTHROW(run_symbolically(states));
    std::vector<int> wrong_ranks;
    for (int rank = 0; rank < job.ranks; ++rank) {
      if (!holds_its_result(job, rank, states[rank].buffer)) wrong_ranks.push_back(rank);
    }
    CAPTURE(wrong_ranks);
    REQUIRE(wrong_ranks.empty());
  });
}

TEST_CASE("in random schedules every send has its receive, and no message exceeds a segment") {
  for_each_case([](const Case& job) {
    // These map a sender and a receiver to the sizes of their messages, in order.
    std::map<std::pair<int, int>, Sizes> sent;
    std::map<std::pair<int, int>, Sizes> received;
    const std::vector<SymbolicRank> states = job.plan();
    for (int rank = 0; rank < job.ranks; ++rank) {
      for (const auto& pipeline : states[rank].pipelines) {
        for (const auto& send : pipeline.sends)
          sent[{rank, send.peer}].push_back(send.range.size());
        for (const auto& receive : pipeline.receives)
          received[{receive.peer, rank}].push_back(receive.range.size());
      }
    }
    REQUIRE((sent == received));
    bool all_fit = true;
    for (const auto& [pair, sizes] : sent) {
      for (const std::int64_t size : sizes)
        all_fit = all_fit && pair.first != pair.second && size > 0 && size <= job.segment_elements;
    }
    REQUIRE(all_fit);
  });
}

}  // namespace
}  // namespace halay::test
