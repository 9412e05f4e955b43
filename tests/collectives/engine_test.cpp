#include <atomic>
#include <cmath>
#include <numeric>

#include "halay/base/errors.h"
#include "tests/collectives/exercise.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using Values = std::vector<std::int64_t>;

using Kind = Collective::Kind;
using Names = std::vector<std::string>;

std::vector<std::vector<int>> topologies() {
  return {{0}, {0, 0}, {0, 0, 0}, {0, 1}, {0, 1, 2}, {0, 0, 1, 1, 2}, {1, 0, 1, 0, 0, 1, 0}};
}

Job with_tiny_segments(Job job) {
  job.engine.segment_bytes = 24;
  return job;
}

Values values_of(int rank, std::int64_t elements) {
  Values values(elements);
  for (std::int64_t i = 0; i < elements; ++i) values[i] = test_random(rank).below(i, 2001) - 1000;
  return values;
}

Values sum_of(int ranks, std::int64_t elements) {
  Values result(elements);
  for (int rank = 0; rank < ranks; ++rank) {
    const Values other = values_of(rank, elements);
    std::transform(result.begin(), result.end(), other.begin(), result.begin(), std::plus());
  }
  return result;
}

/// Runs every collective, both on private memory and on buffers that the group allocates.
void check_exercise(const Job& job, DataType type, std::int64_t elements) {
  const auto wrong = gather_ranks(job, [&](Communicator& group) {
    Names names = exercise(group, in_private_memory(), type, elements);
    for (const std::string& name : exercise(group, in_memory_of(group), type, elements))
      names.push_back("shared " + name);
    return names;
  });
  CHECK(wrong == std::vector<Names>(job.ranks()));
}

TEST_CASE("every collective, for any host topology, algorithm and length") {
  Job job(GENERATE(from_range(topologies())));
  job.engine.algorithm =
      GENERATE(Algorithm::kAuto, Algorithm::kRing, Algorithm::kHierarchy, Algorithm::kDoubling);
  CAPTURE(job.hosts, name_of(job.engine.algorithm));
  for (const std::int64_t elements : {0, 1, 5, 100})
    check_exercise(with_tiny_segments(job), DataType::kInt64, elements);
}

TEST_CASE("every collective, on buffers of many pieces") {
  Job job(GENERATE(values<std::vector<int>>({{0, 0, 0}, {0, 0, 1, 1, 1}})));
  job.engine.shared_memory = GENERATE(true, false);
  CAPTURE(job.hosts, job.engine.shared_memory);
  check_exercise(job, DataType::kFloat64, 60'001);
}

TEST_CASE("every collective, for every type") {
  const auto type =
      static_cast<DataType>(GENERATE(range(0, static_cast<int>(std::tuple_size_v<ElementTypes>))));
  for (const Job& job : {Job(3), Job(std::vector{0, 0, 0})}) {
    for (const std::int64_t elements : {301, 9001}) check_exercise(job, type, elements);
  }
}

TEST_CASE("sums that round have the same bits on all ranks, wherever their buffers lie") {
  Job job(GENERATE(from_range(topologies())));
  job.engine.algorithm = GENERATE(Algorithm::kAuto, Algorithm::kRing, Algorithm::kDoubling);
  const std::int64_t elements = GENERATE(100, 20'000);
  const auto sums = [&](int shared_ranks) {
    return gather_ranks(job, [&](Communicator& group) {
      const Buffer shared = group.allocate(elements, DataType::kFloat32);
      std::vector<float> own(elements);
      const std::span values = group.rank() < shared_ranks ? shared.view().as<float>() : own;
      for (std::int64_t i = 0; i < elements; ++i)
        values[i] = test_random(group.rank()).uniform(i) / 3;
      group.allreduce(view_of(values));
      return std::vector(values.begin(), values.end());
    });
  };
  const auto everywhere = std::vector(job.ranks(), sums(0)[0]);
  for (const int shared_ranks : {0, 1, job.ranks()}) CHECK((sums(shared_ranks) == everywhere));
}

TEST_CASE("a minimum and a maximum propagate NaN, and zeros keep one sign") {
  const ReduceOp op = GENERATE(ReduceOp::kMin, ReduceOp::kMax);
  const auto results = gather_ranks(4, [&](Communicator& group) {
    std::vector<float> values{group.rank() == 2 ? NAN : 1, group.rank() % 2 == 0 ? 0.0F : -0.0F};
    group.allreduce(view_of(values), op);
    return std::isnan(values[0]) && std::signbit(values[1]) == (op == ReduceOp::kMin) ? 1 : 0;
  });
  CHECK(results == std::vector(4, 1));
}

TEST_CASE("short of shared memory, everything still works") {
  Job job(std::vector{0, 0, 0, 1});
  job.shareable_bytes = GENERATE(0, 4 << 20);
  const auto right = gather_ranks(job, [](Communicator& group) {
    const Buffer buffer = group.allocate(200'000, DataType::kInt64);
    const Values own = values_of(group.rank(), 200'000);
    std::copy(own.begin(), own.end(), buffer.view().as<std::int64_t>().begin());
    group.allreduce(buffer.view());
    const Values sum = sum_of(4, 200'000);
    return std::equal(sum.begin(), sum.end(), buffer.view().as<std::int64_t>().begin()) ? 1 : 0;
  });
  CHECK(right == std::vector(4, 1));
}

TEST_CASE("groups made by split have their own ranks, and work side by side") {
  const auto found = gather_ranks(Job(std::vector{0, 0, 0, 1, 1, 1, 0}), [](Communicator& world) {
    const std::unique_ptr<Communicator> part =
        world.split(world.rank() == 4 ? -1 : world.rank() % 2, -world.rank());
    Values members = part ? part->gather_sizes({world.rank()}) : Values();
    if (part && !exercise(*part, in_memory_of(*part), DataType::kFloat32, 5000).empty())
      members.clear();
    world.barrier();
    return members;
  });
  const Values even{6, 2, 0};
  const Values odd{5, 3, 1};
  CHECK(found == std::vector<Values>{even, odd, even, odd, {}, odd, even});
}

TEST_CASE("ranks that disagree all fail with both values, and can go on") {
  const Job job(GENERATE(values<std::vector<int>>({{0, 0, 0, 0, 0}, {0, 1, 0, 0, 2}})));
  const std::int64_t elements = GENERATE(10, 100'000);
  const auto check = [&](Kind kind, const std::function<void(Collective&)>& change,
                         const std::string& expected) {
    const auto messages = gather_ranks(job, [&](Communicator& group) {
      Values values = values_of(group.rank(), elements);
      Collective collective{.kind = kind, .buffer = view_of(values)};
      if (group.rank() >= 3) change(collective);
      std::string message;
      try {
        group.run(collective);
      } catch (const MismatchError& error) {
        message = error.what();
      }
      group.allreduce(view_of(values));
      return values == sum_of(5, elements) ? message : "a buffer was touched";
    });
    CHECK(messages == Names(5, messages[0]));
    CHECK_THAT(messages[0], mentions(expected));
  };
  check(
      Kind::kAllreduce, [](Collective& odd) { odd.kind = Kind::kBarrier; },
      "ranks disagree on the operation of a collective: rank 0 on host0 has allreduce, but rank 3 "
      "on host0 has barrier");
  check(
      Kind::kAllreduce, [](Collective& odd) { odd.buffer.type = DataType::kFloat64; },
      "has int64, but rank 3 on host0 has float64");
  check(
      Kind::kAllgather, [](Collective& odd) { odd.buffer.elements = 7; },
      "has " + std::to_string(elements) + ", but rank 3 on host0 has 7");
  check(
      Kind::kBroadcast, [](Collective& odd) { odd.root = 4; },
      "root of this broadcast: rank 0 on host0 has 0, but rank 3 on host0 has 4");
  check(
      Kind::kReduceScatter, [](Collective& odd) { odd.op = ReduceOp::kMax; },
      "has sum, but rank 3 on host0 has max");
  check(
      Kind::kAllgather,
      [&](Collective& odd) {
        odd.sizes = {elements, 0, 0, 0, 0};
      },
      "the sizes of this allgather");
}

TEST_CASE("no rank leaves a barrier before all have come") {
  const Job job(GENERATE(values<std::vector<int>>({{0, 1}, {0, 0, 0}, {0, 1, 2, 0, 1, 2}})));
  const int ranks = job.ranks();
  const int late = GENERATE(0, 1);
  std::atomic<int> arrived = 0;
  const auto seen = gather_ranks(job, [&](Communicator& group) {
    if (group.rank() == late) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    ++arrived;
    group.barrier();
    return arrived.load();
  });
  CHECK(seen == std::vector<int>(ranks, ranks));
}

TEST_CASE("many collectives may be under way, and be waited for in any order") {
  const auto results = gather_ranks(
      with_tiny_segments(Job(GENERATE(std::vector{0, 1, 2}, std::vector{0, 0, 0}))),
      [](Communicator& group) {
        Values values = values_of(group.rank(), 400);
        std::vector<Work> works;
        for (std::int64_t begin = 0; begin < 400; begin += 20) {
          works.push_back(group.start({.kind = Collective::Kind::kAllreduce,
                                       .buffer = view_of(values).slice({begin, begin + 20})}));
        }
        for (auto work = works.rbegin(); work != works.rend(); ++work) work->wait();
        return values;
      });
  CHECK(results == std::vector<Values>(3, sum_of(3, 400)));
}

TEST_CASE("a collective advances while its caller computes") {
  std::atomic<int> finished = 0;
  const auto others_finished = gather_ranks(
      with_tiny_segments(Job(GENERATE(std::vector{0, 1, 2}, std::vector{0, 0, 0}))),
      [&](Communicator& group) {
        Values values = values_of(group.rank(), 2000);
        const Work work =
            group.start({.kind = Collective::Kind::kAllreduce, .buffer = view_of(values)});
        const bool seen = group.rank() != 1 || eventually([&] { return finished == 2; });
        work.wait();
        ++finished;
        return seen ? 1 : 0;
      });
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
  CHECK(
      failures[0] ==
      "no answer from rank 1 on host1 for 0.05 s during allreduce: it is frozen, dead or cut off");
}

TEST_CASE("a rank that comes too late does not blame those that have given up") {
  std::atomic<int> given_up = 0;
  const auto failures = try_ranks(3, [&](Communicator& group) {
    group.set_timeout(Seconds(0.05));
    if (group.rank() == 2 && !eventually([&] { return given_up == 2; })) return;
    try {
      group.barrier();
    } catch (const CommunicationError&) {
      ++given_up;
      throw;
    }
  });
  CHECK(failures[2] == "barrier cannot finish, since rank 0 on host0 has given up waiting");
}

TEST_CASE("an excused rank may keep the others waiting") {
  Job job(GENERATE(std::vector{0, 1, 2}, std::vector{0, 0, 0}));
  const auto failures = try_ranks(job, [](Communicator& group) {
    group.barrier();
    group.set_timeout(Seconds(1));
    if (group.rank() == 1) {
      const Excuse excuse(group);
      std::this_thread::sleep_for(Seconds(1.5));
    }
    group.barrier();
  });
  CHECK(failures == Names(3));
}

TEST_CASE("sizes that do not fit the buffer are refused") {
  const auto failures = try_ranks(2, [](Communicator& group) {
    Values values(5);
    group.allgather(view_of(values), {1, 2});
  });
  CHECK(failures[1] == "the buffer has 5 elements, but its parts add up to 3");
}

TEST_CASE("a root outside the group is refused") {
  const auto failures = try_ranks(2, [](Communicator& group) { group.broadcast({}, 2); });
  CHECK(failures[1] == "root 2 is not among the 2 ranks of this group");
}

}  // namespace
}  // namespace halay::test
