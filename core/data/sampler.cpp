#include "halay/data/sampler.h"

#include <numeric>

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
  // Not std::shuffle, whose result differs between standard libraries.
  std::vector<std::int64_t> order = in_order(count);
  for (std::int64_t last = count - 1; last > 0; --last) {
    std::swap(order[last], order[random.below(last, last + 1)]);
  }
  return order;
}

Sampler::Sampler(std::int64_t samples, const SamplerOptions& options, int rank, int ranks)
    : samples_(samples), options_(options), rank_(rank), ranks_(ranks) {
  if (samples < 1) throw InputError("the data set is empty");
  if (options.global_batch < 1) throw InputError("a global batch needs at least one sample");
}

Range Sampler::steps_of(std::int64_t epoch) const {
  return {(epoch - 1) * steps_per_epoch() + 1, epoch * steps_per_epoch() + 1};
}

Range Sampler::global_batch(std::int64_t step) const {
  const std::int64_t begin = (step - 1) % steps_per_epoch() * options_.global_batch;
  return {begin, std::min(begin + options_.global_batch, samples_)};
}

Range Sampler::share(std::int64_t step) const {
  const std::int64_t samples = global_batch(step).size();
  const Range part =
      share_of(options_.full_shares ? options_.global_batch : samples, ranks_, rank_);
  return {std::min(part.begin, samples), std::min(part.end, samples)};
}

std::int64_t Sampler::share_size(std::int64_t step) const { return share(step).size(); }

Sampler::Draw Sampler::draw(std::int64_t step) {
  if (const std::int64_t epoch = epoch_of(step); epoch != ordered_epoch_) {
    const Random random = Random(options_.seed, RandomPurpose::kOrder).fork(epoch);
    order_ = options_.shuffle ? permutation(samples_, random) : in_order(samples_);
    ordered_epoch_ = epoch;
  }
  const Range batch = global_batch(step);
  const Range own = share(step);
  return {std::span(order_).subspan(batch.begin + own.begin, own.size()), own.begin, batch.size()};
}

}  // namespace halay
