#include "collectives/schedule/algorithms.h"
#include "collectives/schedule/pipeline.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

TEST_CASE("the ring of three, worked by hand") {
  // Shards of 7 elements: [0, 3), [3, 5), [5, 7).
  const Schedule expected{{{2, {0, 3}}, {0, {5, 7}}, Arrival::kReduce},
                          {{2, {5, 7}}, {0, {3, 5}}, Arrival::kReduce},
                          {{2, {3, 5}}, {0, {0, 3}}, Arrival::kCopy},
                          {{2, {0, 3}}, {0, {5, 7}}, Arrival::kCopy}};
  CHECK(ring_allreduce({.rank = 1, .size = 3}, 7) == expected);
}

TEST_CASE("all ranks of a ring together send 2 (P - 1) times the buffer") {
  const int size = GENERATE(1, 2, 3, 8, 64);
  const std::int64_t elements = GENERATE(as<std::int64_t>(), 0, 1, 1001, 5'000'000'001);
  std::int64_t sent = 0;
  for (int rank = 0; rank < size; ++rank) {
    for (const Round& round : ring_allreduce({rank, size}, elements)) {
      sent += round.send.range.size();
    }
  }
  CHECK(sent == 2 * elements * (size - 1));
}

TEST_CASE("a segment is passed on as soon as it has arrived") {
  const Pipeline pipeline = make_pipeline(ring_broadcast({.rank = 1, .size = 3}, 10, 0), 4);
  REQUIRE(pipeline.sends.size() == 3);
  CHECK(pipeline.sends[2].range == Range{8, 10});
  for (std::int64_t index = 0; index < 3; ++index) {
    CHECK(pipeline.sends[index].after_receives == index + 1);
  }
}

}  // namespace
}  // namespace halay::test
