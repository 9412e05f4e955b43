#include <cmath>

#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

using Kind = Collective::Kind;
using Hosts = std::vector<int>;

/// The values differ so much in size that each order of their sum rounds differently.
std::vector<float> terms_of(int rank, std::int64_t elements) {
  const Random random = test_random(rank);
  std::vector<float> terms(elements);
  for (std::int64_t i = 0; i < elements; ++i)
    terms[i] = std::ldexp(random.uniform(i) - 0.5F, static_cast<int>((i + rank) % 7));
  return terms;
}

TEST_CASE("the two halves of an allreduce give its bits") {
  Job job(
      GENERATE(values<Hosts>({{0, 0, 0}, {0, 1, 2}, {0, 1, 2, 0, 1, 2}, {0, 0, 0, 1, 1, 2, 2}})));
  job.engine.algorithm = GENERATE(Algorithm::kAuto, Algorithm::kRing, Algorithm::kDoubling);
  job.engine.shared_memory = GENERATE(true, false);
  CAPTURE(job.hosts, name_of(job.engine.algorithm), job.engine.shared_memory);
  const auto wrong = gather_ranks(job, [&](Communicator& group) {
    int count = 0;
    for (const auto& [elements, compression] : {std::pair(700, Compression::kNone),
                                                {70'001, Compression::kNone},
                                                {70'001, Compression::kFloat16}}) {
      std::vector<float> whole = terms_of(group.rank(), elements);
      std::vector<float> halves = whole;
      Collective sum{.kind = Kind::kAllreduce,
                     .buffer = view_of(whole),
                     .compression = compression,
                     .granule = 64};
      group.run(sum);
      sum.kind = Kind::kReduceScatter;
      sum.buffer = view_of(halves);
      sum.order = Order::kAsAllreduce;
      group.run(sum);
      const Range own = group.allreduce_shards(elements, sum.granule)[group.rank()];
      std::fill(halves.begin(), halves.begin() + own.begin, NAN);
      std::fill(halves.begin() + own.end, halves.end(), NAN);
      sum.kind = Kind::kAllgather;
      sum.compression = Compression::kNone;
      group.run(sum);
      count += halves == whole && (own.empty() || own.begin % sum.granule == 0) ? 0 : 1;
    }
    return count;
  });
  CHECK(wrong == std::vector(job.ranks(), 0));
}

TEST_CASE("a sum in rank order has the bits of a plain loop") {
  Job job(GENERATE(values<Hosts>({{0}, {0, 0, 0}, {0, 1, 2}, {0, 1, 0, 1, 1}})));
  job.engine.shared_memory = GENERATE(true, false);
  const std::int64_t elements = GENERATE(2, 100'003);
  const bool is_in_window = GENERATE(true, false);
  CAPTURE(job.hosts, job.engine.shared_memory, elements, is_in_window);
  const std::vector<float> start = terms_of(99, elements);
  std::vector<float> expected = start;
  for (int rank = 0; rank < job.ranks(); ++rank) {
    const std::vector<float> terms = terms_of(rank, elements);
    for (std::int64_t i = 0; i < elements; ++i) expected[i] += terms[i];
  }
  std::vector<float> sums = start;
  run_ranks(job, [&](Communicator& group) {
    std::vector<float> terms = terms_of(group.rank(), elements);
    const Buffer window = group.allocate(elements, DataType::kFloat32);
    std::copy(terms.begin(), terms.end(), window.view().as<float>().begin());
    group.run({.kind = Kind::kReduceScatter,
               .buffer = is_in_window ? window.view() : view_of(terms),
               .result = view_of(sums).slice(share_of(elements, group.size(), group.rank())),
               .order = Order::kByRank});
  });
  CHECK((sums == expected));
}

}  // namespace
}  // namespace halay::test
