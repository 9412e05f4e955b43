#include "halay/data/sampler.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/base/random.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// A Feistel network mixes a few samples poorly, so up to this many always get a stored shuffle.
constexpr std::int64_t kAlwaysStoredSamples = 1 << 16;

/// Returns element `place` of a random permutation of the numbers below `count`. A Feistel network
/// permutes the next power of 4, and is repeated until its result is in range. That ends, since the
/// cycle would otherwise return to `place`.
std::int64_t permuted(std::int64_t place, std::int64_t count, const Random& random) {
  constexpr std::uint64_t kRounds = 6;
  const auto end = static_cast<std::uint64_t>(count);
  const auto half_bits = static_cast<unsigned>(std::bit_width(end - 1) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  auto value = static_cast<std::uint64_t>(place);
  do {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      const std::uint64_t low = value & mask;
      value = low << half_bits | ((value >> half_bits ^ random.fork(round).bits(low)) & mask);
    }
  } while (value >= end);
  return static_cast<std::int64_t>(value);
}

}  // namespace

std::vector<std::int64_t> permutation(std::int64_t count, const Random& random) {
  // The result of std::shuffle would differ between standard libraries.
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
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

std::vector<PassShare> Sampler::slices(std::int64_t samples) const {
  const std::int64_t count =
      std::clamp<std::int64_t>(samples / (options_.no_lone_sample ? 2 : 1), 1, options_.slices);
  std::vector<PassShare> own;
  for (std::int64_t slice = rank_, taken = 0; slice < round_up(count, ranks_); slice += ranks_) {
    // In the last pass, some ranks may have no slice.
    const Range rows = slice < count ? share_of(samples, count, slice) : Range{samples, samples};
    own.push_back({{taken, taken + rows.size()}, rows.begin, std::min(slice, count - 1)});
    taken += rows.size();
  }
  return own;
}

std::vector<PassShare> Sampler::shares(std::int64_t step) const {
  const std::int64_t samples = global_batch(step).size();
  if (options_.slices > 0) return slices(samples);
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
  const std::int64_t epoch = epoch_of(step);
  const Random random = Random(options_.seed, RandomPurpose::kOrder).fork(epoch);
  const bool is_stored =
      options_.shuffle && (!options_.computed_order || samples_ <= kAlwaysStoredSamples);
  if (is_stored && epoch != ordered_epoch_) {
    order_ = permutation(samples_, random);
    ordered_epoch_ = epoch;
  }
  const auto sample_at = [&](std::int64_t place) {
    if (is_stored) return order_[place];
    return options_.shuffle ? permuted(place, samples_, random) : place;
  };
  const Range batch = global_batch(step);
  drawn_passes_ = shares(step);
  drawn_.clear();
  for (const PassShare& pass : drawn_passes_) {
    for (std::int64_t row = 0; row < pass.rows.size(); ++row)
      drawn_.push_back(sample_at(batch.begin + pass.first_sample + row));
  }
  const std::span<const PassShare> passes(drawn_passes_);
  return {drawn_, passes[0].first_sample, batch.size(),
          passes.first(options_.passes > 1 || options_.slices > 0 ? passes.size() : 0)};
}

std::int64_t Sampler::Draw::place_of(std::int64_t row) const {
  for (const PassShare& pass : passes) {
    if (row < pass.rows.end) return pass.first_sample + row - pass.rows.begin;
  }
  return first_sample + row;
}

}  // namespace halay
