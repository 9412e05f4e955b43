// These tests draw their cases from fixed seeds. They cover the two schedules of a run: which
// samples each step takes, and at which learning rate.
#include <algorithm>
#include <numeric>

#include "halay/data/sampler.h"
#include "halay/optim/rate_schedule.h"
#include "tests/support/case_generator.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using Indices = std::vector<std::int64_t>;

constexpr int kCases = 1000;

struct Case {
  explicit Case(std::uint64_t seed) {
    CaseGenerator draw(seed);
    samples = draw.between(1, 80);
    ranks = draw.between<int>(2, 9);
    epoch = draw.between(1, 4);
    options.global_batch = draw.between(1, draw.coin() ? 12 : 100);
    options.shuffle = draw.coin();
    options.seed = seed;
    // Training may split a batch into passes, and avoid a last batch of one sample. Prediction sets
    // `full_shares` instead.
    if (draw.between(0, 3) > 0) {
      options.no_lone_sample = draw.coin();
      options.passes = draw.between(1, 5);
    } else {
      options.full_shares = true;
    }
  }

  std::int64_t samples = 0;
  int ranks = 0;
  std::int64_t epoch = 0;
  SamplerOptions options;
};

/// The samples that all ranks draw in one step, indexed by their position in the global batch.
struct GlobalBatch {
  Indices samples;
  /// The pass that takes each sample.
  Indices passes;

  bool operator==(const GlobalBatch&) const = default;
};

/// Merges the ranks' draws, and requires that they fill each position in the batch exactly once.
GlobalBatch draw_on_all_ranks(std::vector<Sampler>& samplers, std::int64_t step) {
  const std::int64_t size = samplers[0].draw(step).global_samples;
  const std::size_t passes = samplers[0].draw(step).passes.size();
  GlobalBatch batch{Indices(size), Indices(size)};
  Indices uses(size);
  bool ranks_agree = true;
  for (Sampler& sampler : samplers) {
    const auto draw = sampler.draw(step);
    ranks_agree = ranks_agree && draw.global_samples == size && draw.passes.size() == passes &&
                  std::ssize(draw.indices) == sampler.share_size(step);
    for (std::int64_t row = 0; row < std::ssize(draw.indices); ++row) {
      const std::int64_t place = draw.place_of(row);
      ++uses.at(place);
      batch.samples[place] = draw.indices[row];
      for (const auto& pass : draw.passes) batch.passes[place] += row >= pass.rows.end ? 1 : 0;
    }
  }
  REQUIRE(ranks_agree);
  REQUIRE(uses == Indices(size, 1));
  return batch;
}

std::vector<Sampler> samplers_of(const Case& run, int ranks) {
  std::vector<Sampler> samplers;
  for (int rank = 0; rank < ranks; ++rank)
    samplers.emplace_back(run.samples, run.options, rank, ranks);
  return samplers;
}

std::vector<GlobalBatch> epoch_of(const Case& run, int ranks) {
  std::vector<Sampler> samplers = samplers_of(run, ranks);
  const Range steps = samplers[0].steps_of(run.epoch);
  std::vector<GlobalBatch> batches;
  for (std::int64_t step = steps.begin; step < steps.end; ++step)
    batches.push_back(draw_on_all_ranks(samplers, step));
  return batches;
}

template <class Check>
void for_each_case(const Check& check) {
  for (int seed = 0; seed < kCases; ++seed) {
    const Case run(seed);
    CAPTURE(seed, run.samples, run.ranks, run.epoch, run.options.global_batch, run.options.passes);
    check(run);
  }
}

TEST_CASE("a random epoch visits each sample once, in full batches up to the last") {
  for_each_case([](const Case& run) {
    const std::vector<GlobalBatch> batches = epoch_of(run, run.ranks);
    Indices visited;
    for (const GlobalBatch& batch : batches) {
      if (&batch != &batches.back()) REQUIRE(std::ssize(batch.samples) == run.options.global_batch);
      visited.insert(visited.end(), batch.samples.begin(), batch.samples.end());
    }
    const bool avoids_lone_sample =
        run.options.no_lone_sample && run.samples > 1 && run.options.global_batch > 1;
    const std::int64_t spare = avoids_lone_sample ? 1 : 0;
    REQUIRE(std::ssize(batches.back().samples) >= 1 + spare);
    REQUIRE(std::ssize(batches.back().samples) <= run.options.global_batch + spare);

    if (run.options.shuffle) std::sort(visited.begin(), visited.end());
    Indices all(run.samples);
    std::iota(all.begin(), all.end(), 0);
    REQUIRE(visited == all);
  });
}

TEST_CASE("a random global batch and its passes do not depend on the rank count") {
  for_each_case([](const Case& run) { REQUIRE((epoch_of(run, run.ranks) == epoch_of(run, 1))); });
}

TEST_CASE("a random step's batch does not depend on the steps that were drawn before it") {
  for_each_case([](const Case& run) {
    std::vector<Sampler> used = samplers_of(run, run.ranks);
    CaseGenerator draw(run.options.seed + kCases);
    for (int jump = 0; jump < 4; ++jump) {
      const std::int64_t step = draw.between(1, 3 * used[0].steps_per_epoch());
      std::vector<Sampler> fresh = samplers_of(run, run.ranks);
      REQUIRE((draw_on_all_ranks(used, step) == draw_on_all_ranks(fresh, step)));
      const Range steps = used[0].steps_of(used[0].epoch_of(step));
      REQUIRE((steps.begin <= step && step < steps.end));
    }
  });
}

TEST_CASE("a random learning rate warms up linearly, then never rises, and stays above zero") {
  using Decay = RateSchedule::Decay;
  for (int seed = 0; seed < kCases; ++seed) {
    CaseGenerator draw(seed);
    const double peak = 1e-4 * draw.between<double>(1, 10000);
    const std::int64_t total = draw.between(1, 60);
    // A warm-up may be longer than the run.
    const std::int64_t warmup = draw.coin() ? 0 : draw.between(1, total + 5);
    CAPTURE(seed, peak, total, warmup);
    const auto rate = [&](Decay decay, std::int64_t step) {
      return RateSchedule{
          .peak = peak, .warmup_steps = warmup, .decay = decay, .total_steps = total}
          .at(step);
    };

    for (std::int64_t step = 1; step <= total; ++step) {
      CAPTURE(step);
      const double warmed =
          step < warmup ? peak * static_cast<double>(step) / static_cast<double>(warmup) : peak;
      REQUIRE_THAT(rate(Decay::kConstant, step), WithinRel(warmed, 1e-12));
      const std::int64_t done = step - 1;
      const double factor = 4 * done >= 3 * total ? 0.01 : 2 * done >= total ? 0.1 : 1;
      REQUIRE_THAT(rate(Decay::kStep, step), WithinRel(warmed * factor, 1e-12));

      const double cosine = rate(Decay::kCosine, step);
      if (step <= warmup + 1) {
        REQUIRE_THAT(cosine, WithinRel(warmed, 1e-12));
      } else {
        REQUIRE((0 < cosine && cosine < rate(Decay::kCosine, step - 1)));
        // Half a cosine is symmetric about its middle.
        REQUIRE_THAT(cosine + rate(Decay::kCosine, total + warmup + 2 - step),
                     WithinRel(peak, 1e-12));
      }
    }
  }
}

}  // namespace
}  // namespace halay::test
