#include "halay/data/sampler.h"

#include <algorithm>
#include <numeric>

#include "core/base/random.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

std::vector<std::int64_t> in_order(std::int64_t count) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

std::vector<std::int64_t> permutation(std::int64_t count, const Random& random) {
  // The result of std::shuffle would differ between standard libraries.
  std::vector<std::int64_t> order = in_order(count);
  for (std::int64_t last = count - 1; last > 0; --last) {
    std::swap(order[last], order[random.below(last, last + 1)]);
  }
  return order;
}

Sampler::Sampler(std::int64_t samples, const SamplerOptions& options, int rank, int ranks)
    : samples_(samples), options_(options), rank_(rank), ranks_(ranks) {
  if (samples < 1) throw InputError("the data set is empty");
  if (options.passes < 1) throw InputError("a batch takes at least one pass");
  if (options.global_batch < 1) throw InputError("a global batch needs at least one sample");
}

Range Sampler::steps_of(std::int64_t epoch) const {
  return {(epoch - 1) * steps_per_epoch() + 1, epoch * steps_per_epoch() + 1};
}

std::int64_t Sampler::steps_per_epoch() const {
  const bool joins =
      options_.no_lone_sample && samples_ > 1 && samples_ % options_.global_batch == 1;
  return divide_up(samples_, options_.global_batch) - (joins ? 1 : 0);
}

Range Sampler::global_batch(std::int64_t step) const {
  const std::int64_t begin = (step - 1) % steps_per_epoch() * options_.global_batch;
  return {begin, step % steps_per_epoch() == 0 ? samples_ : begin + options_.global_batch};
}

std::vector<PassShare> Sampler::shares(std::int64_t step) const {
  const std::int64_t samples = global_batch(step).size();
  const std::int64_t passes = std::clamp<std::int64_t>(samples / 2, 1, options_.passes);
  std::vector<PassShare> shares;
  for (std::int64_t pass = 0, taken = 0; pass < passes; ++pass) {
    const Range all =
        share_of(options_.full_shares ? options_.global_batch : samples, passes, pass);
    const Range own = share_of(all.size(), ranks_, rank_);
    const std::int64_t first = std::min(all.begin + own.begin, samples);
    const std::int64_t count = std::min(all.begin + own.end, samples) - first;
    shares.push_back({{taken, taken + count}, first});
    taken += count;
  }
  return shares;
}

std::int64_t Sampler::share_size(std::int64_t step) const { return shares(step).back().rows.end; }

Sampler::Draw Sampler::draw(std::int64_t step) {
  if (const std::int64_t epoch = epoch_of(step); epoch != ordered_epoch_) {
    const Random random = Random(options_.seed, RandomPurpose::kOrder).fork(epoch);
    order_ = options_.shuffle ? permutation(samples_, random) : in_order(samples_);
    ordered_epoch_ = epoch;
  }
  const Range batch = global_batch(step);
  drawn_passes_ = shares(step);
  drawn_.clear();
  for (const PassShare& pass : drawn_passes_) {
    const auto first = order_.begin() + batch.begin + pass.first_sample;
    drawn_.insert(drawn_.end(), first, first + pass.rows.size());
  }
  const std::span<const PassShare> passes(drawn_passes_);
  return {drawn_, passes[0].first_sample, batch.size(),
          passes.first(options_.passes > 1 ? passes.size() : 0)};
}

std::int64_t Sampler::Draw::place_of(std::int64_t row) const {
  for (const PassShare& pass : passes) {
    if (row < pass.rows.end) return pass.first_sample + row - pass.rows.begin;
  }
  return first_sample + row;
}

}  // namespace halay
