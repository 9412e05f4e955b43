#include <numeric>
#include <set>

#include "core/backends/cpu/cpu_device.h"
#include "halay/base/errors.h"
#include "halay/data/loader.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

using Indices = std::vector<std::int64_t>;

/// Returns an epoch's samples, ordered by step and then by rank.
Indices epoch_order(std::int64_t samples, const SamplerOptions& options, int ranks,
                    std::int64_t epoch) {
  Indices order;
  const Range steps = Sampler(samples, options, 0, ranks).steps_of(epoch);
  for (std::int64_t step = steps.begin; step < steps.end; ++step) {
    const std::int64_t before = std::ssize(order);
    for (int rank = 0; rank < ranks; ++rank) {
      Sampler sampler(samples, options, rank, ranks);
      const Sampler::Draw draw = sampler.draw(step);
      CHECK(draw.first_sample == std::ssize(order) - before);
      CHECK(draw.global_samples == std::min(options.global_batch, samples - before));
      order.insert(order.end(), draw.indices.begin(), draw.indices.end());
    }
  }
  return order;
}

Indices counting(std::int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

TEST_CASE("a computed order is a shuffle, which differs by epoch and not by rank count") {
  const std::int64_t samples = GENERATE(65'537, 1 << 18);
  const SamplerOptions options{.global_batch = 30'000, .seed = 3, .computed_order = true};
  const Indices first = epoch_order(samples, options, 1, 1);
  CHECK((first == epoch_order(samples, options, 3, 1)));
  CHECK((first != epoch_order(samples, options, 1, 2)));
  const std::set<std::int64_t> distinct(first.begin(), first.end());
  CHECK((Indices(distinct.begin(), distinct.end()) == counting(samples)));
  // Two random samples lie a third of the data apart on average.
  std::int64_t distances = 0;
  for (std::int64_t place = 1; place < samples; ++place)
    distances += std::abs(first[place] - first[place - 1]);
  CHECK(std::abs(3 * distances - samples * samples) < samples * samples / 50);
}

TEST_CASE("an epoch visits each sample once, in one order on any rank count") {
  const SamplerOptions options{.global_batch = GENERATE(1, 2, 10, 500), .seed = 3};
  Indices order = epoch_order(101, options, 1, 2);
  for (const int ranks : {2, 3, 7}) CHECK(epoch_order(101, options, ranks, 2) == order);
  std::sort(order.begin(), order.end());
  CHECK(order == counting(101));
}

TEST_CASE("the order changes with the epoch and the seed, unless shuffling is off") {
  const std::set<Indices> orders{epoch_order(50, {8, true, 0}, 1, 1),
                                 epoch_order(50, {8, true, 0}, 1, 2),
                                 epoch_order(50, {8, true, 1}, 1, 1), counting(50)};
  CHECK(orders.size() == 4);
  CHECK(epoch_order(50, {8, false, 5}, 3, 2) == counting(50));
}

TEST_CASE("the loader gives the sampler's samples, also after a loop was left early") {
  const auto device = make_cpu_device(1);
  const SamplerOptions options{.global_batch = 8};
  Loader loader(std::make_shared<NumberedSamples>(41, Shape{3}, 5), Sampler(41, options, 1, 2),
                *device);
  Sampler sampler(41, options, 1, 2);
  CHECK((*loader.epoch(1)).step == 1);

  std::int64_t step = 3;
  for (const Batch& batch : loader.steps({3, 15})) {
    REQUIRE(batch.step == step);
    const Sampler::Draw draw = sampler.draw(step++);
    REQUIRE(batch.samples() == std::ssize(draw.indices));
    for (std::int64_t row = 0; row < batch.samples(); ++row) {
      CHECK(NumberedSamples::index_of(batch.tensors[0].values.as<float>()[3 * row]) ==
            draw.indices[row]);
      CHECK(batch.tensors[1].values.as<std::int32_t>()[row] == draw.indices[row] % 5);
    }
  }
  CHECK(step == 15);
}

TEST_CASE("a data set's wrong label is reported at its step") {
  struct Mislabelled : NumberedSamples {
    Mislabelled() : NumberedSamples(10, {1}, 10) {}
    std::int64_t classes() const override { return 7; }
  };
  const auto device = make_cpu_device(1);
  Loader loader(std::make_shared<Mislabelled>(), Sampler(10, {2, false}, 0, 1), *device);
  std::int64_t last_step = 0;
  const auto read_epoch = [&] {
    for (const Batch& batch : loader.epoch(1)) last_step = batch.step;
  };
  CHECK_THROWS_WITH(read_epoch(), "sample 7 has label 7, but labels run from 0 to 6");
  CHECK(last_step == 3);
}

TEST_CASE("holding out a tenth loses and repeats nothing") {
  const DataSplits splits = hold_out_tenth(std::make_shared<NumberedSamples>(105, Shape{1}, 2));
  Indices seen;
  for (const DatasetPointer& split : {splits.train, splits.test}) {
    for (std::int64_t index = 0; index < split->size(); ++index) {
      float value = 0;
      split->read(index, {&value, 1});
      seen.push_back(NumberedSamples::index_of(value));
    }
  }
  CHECK(seen != counting(105));
  std::sort(seen.begin(), seen.end());
  CHECK(seen == counting(105));
}

}  // namespace
}  // namespace halay::test
