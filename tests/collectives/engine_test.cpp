#include <atomic>
#include <numeric>

#include "core/base/errors.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using Values = std::vector<std::int64_t>;

constexpr EngineOptions kTinySegments{.segment_bytes = 24};

Values values_of(int rank, std::int64_t elements) {
  Values values(elements);
  for (std::int64_t i = 0; i < elements; ++i) values[i] = test_random(rank).below(i, 2001) - 1000;
  return values;
}

template <class Combine>
Values combined(int ranks, std::int64_t elements, Combine combine) {
  Values result = values_of(0, elements);
  for (int rank = 1; rank < ranks; ++rank) {
    const Values other = values_of(rank, elements);
    std::transform(result.begin(), result.end(), other.begin(), result.begin(), combine);
  }
  return result;
}

Values part(const Values& values, Range range) {
  return {values.begin() + range.begin, values.begin() + range.end};
}

TEST_CASE("collectives, for any rank count and length") {
  const int ranks = GENERATE(1, 2, 3, 4, 7);
  const std::int64_t elements = GENERATE(0, 1, 5, 100);
  CAPTURE(ranks, elements);
  const auto after = [&](auto collective) {
    return gather_ranks(
        ranks,
        [&](Communicator& group) {
          Values values = values_of(group.rank(), elements);
          collective(group, view_of(values));
          return values;
        },
        kTinySegments);
  };
  const auto everywhere = [&](const Values& values) { return std::vector<Values>(ranks, values); };
  const Values sum = combined(ranks, elements, std::plus());

  CHECK(after([](auto& group, auto view) { group.allreduce(view); }) == everywhere(sum));
  CHECK(after([](auto& group, auto view) { group.allreduce(view, ReduceOp::kMin); }) ==
        everywhere(combined(ranks, elements, [](auto a, auto b) { return std::min(a, b); })));
  CHECK(after([](auto& group, auto view) { group.allreduce(view, ReduceOp::kMax); }) ==
        everywhere(combined(ranks, elements, [](auto a, auto b) { return std::max(a, b); })));
  CHECK(after([&](auto& group, auto view) { group.broadcast(view, ranks / 2); }) ==
        everywhere(values_of(ranks / 2, elements)));

  const auto scattered = after([](auto& group, auto view) { group.reduce_scatter(view); });
  const auto gathered = after([](auto& group, auto view) { group.allgather(view); });
  CHECK(gathered == everywhere(gathered[0]));
  for (int rank = 0; rank < ranks; ++rank) {
    const Range shard = share_of(elements, ranks, rank);
    CHECK(part(scattered[rank], shard) == part(sum, shard));
    CHECK(part(gathered[0], shard) == part(values_of(rank, elements), shard));
  }
}

TEST_CASE("no rank leaves a barrier before all have come") {
  const int ranks = GENERATE(2, 3, 6);
  const int late = GENERATE(0, 1);
  std::atomic<int> arrived = 0;
  const auto seen = gather_ranks(ranks, [&](Communicator& group) {
    if (group.rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    ++arrived;
    group.barrier();
    return arrived.load();
  });
  CHECK(seen == std::vector<int>(ranks, ranks));
}

TEST_CASE("many collectives may be under way, and be waited for in any order") {
  const auto results = gather_ranks(
      3,
      [](Communicator& group) {
        Values values = values_of(group.rank(), 400);
        std::vector<Work> works;
        for (std::int64_t begin = 0; begin < 400; begin += 20) {
          works.push_back(group.start({.kind = Collective::Kind::kAllreduce,
                                       .buffer = view_of(values).slice({begin, begin + 20})}));
        }
        for (auto work = works.rbegin(); work != works.rend(); ++work) work->wait();
        return values;
      },
      kTinySegments);
  CHECK(results == std::vector<Values>(3, combined(3, 400, std::plus())));
}

TEST_CASE("a collective advances while its caller computes") {
  std::atomic<int> finished = 0;
  const auto others_finished = gather_ranks(
      3,
      [&](Communicator& group) {
        Values values = values_of(group.rank(), 100);
        const Work work =
            group.start({.kind = Collective::Kind::kAllreduce, .buffer = view_of(values)});
        const bool seen = group.rank() != 1 || eventually([&] { return finished == 2; });
        work.wait();
        ++finished;
        return seen ? 1 : 0;
      },
      kTinySegments);
  CHECK(others_finished[1] == 1);
}

TEST_CASE("a silent peer ends the wait, and the communicator with it") {
  const auto failures = try_ranks(2, [](Communicator& group) {
    if (group.rank() == 1) return;
    group.set_timeout(Seconds(0.05));
    Values values(10);
    try {
      group.allreduce(view_of(values));
    } catch (const CommunicationError&) {
      group.barrier();
    }
  });
  CHECK(failures[0] == "no answer from rank 1 on host1 for 0.05 s during allreduce");
}

TEST_CASE("a root outside the group is refused") {
  const auto failures = try_ranks(2, [](Communicator& group) { group.broadcast({}, 2); });
  CHECK(failures[1] == "root 2 is not among the 2 ranks of this group");
}

}  // namespace
}  // namespace halay::test
