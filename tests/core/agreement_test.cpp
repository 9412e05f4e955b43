#include "halay/comm/agreement.h"

#include "halay/base/errors.h"
#include "tests/support/catch.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using Texts = std::vector<std::string>;

TEST_CASE("texts of any length reach all ranks") {
  const Texts texts{"", std::string("a\0b", 3), "a longer text"};
  CHECK(gather_ranks(3, [&](Communicator& group) {
          return allgather_text(group, texts[group.rank()]);
        }) == std::vector<Texts>(3, texts));
  CHECK(gather_ranks(3, [&](Communicator& group) {
          return broadcast_text(group, texts[group.rank()], 1);
        }) == Texts(3, texts[1]));
}

TEST_CASE("one rank's bad input becomes every rank's, and says where it arose") {
  const int lowest_failing = GENERATE(0, 1, 2);
  const Texts messages = gather_ranks(3, [&](Communicator& group) -> std::string {
    try {
      run_together(group, [&] {
        if (group.rank() >= lowest_failing) throw InputError("bad");
      });
    } catch (const InputError& error) {
      if (error.on_every_rank()) return error.what();
    }
    return "";
  });
  const Texts expected{"bad", "rank 1 on host1: bad", "rank 2 on host2: bad"};
  CHECK(messages == Texts(3, expected[lowest_failing]));
}

TEST_CASE("ranks that disagree all learn both values") {
  const Texts failures = try_ranks(
      3, [](Communicator& group) { require_same(group, "--lr", group.rank() == 2 ? "2" : "1"); });
  CHECK(failures ==
        Texts(3, "ranks disagree on --lr: rank 0 on host0 has 1, but rank 2 on host2 has 2"));
}

}  // namespace
}  // namespace halay::test
