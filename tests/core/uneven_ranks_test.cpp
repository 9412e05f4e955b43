#include <algorithm>
#include <utility>

#include "core/checkpoint/spare_copies.h"
#include "core/parallel/commit_order.h"
#include "tests/support/case_generator.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

TEST_CASE("a fast rank goes ahead until a slow one's commit would exceed the bound") {
  CommitOrder order({1, 100}, 2, 2, 3);
  for (std::int64_t number = 1; number <= 3; ++number) {
    const std::vector<CommitOrder::Turn> turns = order.request(1);
    REQUIRE(turns.size() == 1);
    CHECK((turns[0].number == number && turns[0].staleness == 0));
    CHECK(turns[0].next_window == Range{3 + 2 * number, 5 + 2 * number});
  }
  CHECK(order.request(1).empty());
  const std::vector<CommitOrder::Turn> turns = order.request(0);
  REQUIRE(turns.size() == 2);
  CHECK((turns[0].rank == 0 && turns[0].staleness == 3));
  CHECK((turns[1].rank == 1 && turns[1].staleness == 1));
}

TEST_CASE("in any order of arrivals, each step is dealt out once and no commit is too stale") {
  CaseGenerator cases(1);
  const auto below = [&](std::int64_t count) { return cases.between<int>(0, count - 1); };
  for (int trial = 0; trial < 500; ++trial) {
    const int ranks = 1 + below(7);
    const int bound = below(12);
    const Range steps{5, 6 + below(90)};
    const int closes_after = below(60);
    CAPTURE(trial);
    CommitOrder order(steps, 1 + below(4), ranks, bound);
    std::int64_t dealt = steps.begin;
    std::vector<int> computing;
    std::vector<std::int64_t> pulled(ranks);
    const auto give = [&](int rank, Range window) {
      if (window.empty()) return;
      REQUIRE(window.begin == std::exchange(dealt, window.end));
      computing.push_back(rank);
    };
    for (int rank = 0; rank < ranks; ++rank) give(rank, order.window_of(rank));

    std::int64_t commits = 0;
    bool is_closed = false;
    while (!order.is_over()) {
      REQUIRE_FALSE(computing.empty());
      // The rank that began last is the likeliest to finish, which strains the bound.
      const int place = std::max(below(std::ssize(computing)), below(std::ssize(computing)));
      const int rank = computing[place];
      computing.erase(computing.begin() + place);
      for (const CommitOrder::Turn& turn : order.request(rank)) {
        REQUIRE(turn.staleness == commits - pulled[turn.rank]);
        REQUIRE(turn.staleness <= bound);
        REQUIRE(turn.number == ++commits);
        REQUIRE((turn.next_window.empty() || !is_closed));
        pulled[turn.rank] = commits;
        give(turn.rank, turn.next_window);
      }
      is_closed = commits >= closes_after;
      if (is_closed) order.close();
    }
    CHECK(computing.empty());
    CHECK((dealt == steps.end || (is_closed && dealt < steps.end)));
  }
}

TEST_CASE("spare copies lie on different hosts, or on different ranks of the only host") {
  using Holders = std::vector<std::vector<int>>;
  CHECK(spare_holders({"a", "a", "b", "c"}, 1) == Holders{{2, 2, 3, 0}});
  CHECK(spare_holders({"a", "b", "a", "b"}, 3) == Holders{{1, 0, 3, 2}});
  CHECK(spare_holders({"a", "b", "c"}, 2) == Holders{{1, 2, 0}, {2, 0, 1}});
  CHECK(spare_holders({"a", "a", "a"}, 1) == Holders{{1, 2, 0}});
}

}  // namespace
}  // namespace halay::test
