#include "core/data/hold_out.h"

#include <algorithm>
#include <map>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

struct Samples {
  std::vector<std::uint64_t> digests;
  std::vector<double> classes;

  /// Adds `count` distinct samples. About a quarter appear twice, and higher classes are rarer.
  void add(const Random& random, std::int64_t count) {
    for (std::int64_t index = 0; index < count; ++index) {
      const Random sample = random.fork(index);
      const std::int64_t copies = sample.below(0, 4) == 0 ? 2 : 1;
      digests.insert(digests.end(), copies, sample.bits(1));
      classes.insert(classes.end(), copies,
                     static_cast<double>(sample.below(2, 1 + sample.below(3, 30))));
    }
  }

  std::set<std::uint64_t> in(const Rows& rows) const {
    std::set<std::uint64_t> found;
    for (const std::int64_t row : rows) found.insert(digests[row]);
    return found;
  }
};

bool contains(const std::set<std::uint64_t>& all, const std::set<std::uint64_t>& some) {
  return std::includes(all.begin(), all.end(), some.begin(), some.end());
}

TEST_CASE("a sample keeps its side as the data grows, and each class is on both") {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    CAPTURE(seed);
    Samples samples;
    HoldOut rule{.share = 0.1};
    std::set<std::uint64_t> trained;
    std::set<std::uint64_t> held;
    for (std::uint64_t round = 0; round < 4; ++round) {
      samples.add(test_random(seed).fork(round), 40);
      const RowSplit split = hold_out(samples.digests, samples.classes, rule);
      REQUIRE(contains(samples.in(split.train), trained));
      REQUIRE(contains(samples.in(split.validation), held));
      trained = samples.in(split.train);
      held = samples.in(split.validation);
      REQUIRE(trained.size() + held.size() == 40 * (round + 1));

      std::map<double, std::set<std::uint64_t>> by_class;
      for (std::size_t row = 0; row < samples.classes.size(); ++row)
        by_class[samples.classes[row]].insert(samples.digests[row]);
      for (const auto& entry : by_class) {
        REQUIRE(!contains(held, entry.second));
        if (round == 0 && entry.second.size() > 1) REQUIRE(!contains(trained, entry.second));
      }
    }
  }
}

TEST_CASE("about the share that is asked for is held out") {
  Samples samples;
  samples.add(test_random(0), 20'000);
  for (const double share : {0.1, 0.7}) {
    HoldOut rule{.share = share};
    const auto held = hold_out(samples.digests, {}, rule).validation.size();
    CHECK(std::abs(static_cast<double>(held) / static_cast<double>(samples.digests.size()) -
                   share) < 0.01);
  }
}

TEST_CASE("folds by content validate each sample once, with its copies") {
  Samples samples;
  samples.add(test_random(0), 200);
  const Rows rows = all_rows(std::ssize(samples.digests));
  std::set<std::uint64_t> validated;
  for (int fold = 0; fold < 5; ++fold) {
    const RowSplit split = fold_by_content(rows, samples.digests, samples.classes, 5, fold);
    CHECK(samples.in(split.validation).size() == 40);
    CHECK(samples.in(split.train).size() == 160);
    validated.merge(samples.in(split.validation));
  }
  CHECK(validated.size() == 200);
}

}  // namespace
}  // namespace halay::test
