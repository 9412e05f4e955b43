#include "core/infer/sampling.h"

#include "core/base/random.h"
#include "core/infer/logits.h"

namespace halay {
namespace {

/// Sets the weights of the tokens that top-k and top-p rule out to 0.
void keep_likeliest(std::vector<double>& weights, const SamplingOptions& options) {
  const bool has_top_k = options.top_k > 0 && options.top_k < std::ssize(weights);
  if (!has_top_k && options.top_p >= 1) return;
  std::vector<std::size_t> order = indices_of_largest(weights, has_top_k ? options.top_k : 1);
  double total = 0;
  if (has_top_k) {
    for (const std::size_t index : order) total += weights[index];
  } else {
    total = std::accumulate(weights.begin(), weights.end(), 0.0);
  }
  std::vector<double> kept(weights.size());
  double sum = 0;
  for (std::size_t place = 0; place < order.size(); ++place) {
    sum += kept[order[place]] = weights[order[place]];
    if (sum >= options.top_p * total) break;
    // A few tokens usually hold most of the probability, so more are sorted only when needed.
    if (!has_top_k && place + 1 == order.size())
      order = indices_of_largest(weights, std::ssize(order) * 64);
  }
  weights = std::move(kept);
}

}  // namespace

std::size_t draw_next(std::span<const double> scores, const SamplingOptions& options,
                      std::int64_t step) {
  const auto best = std::max_element(scores.begin(), scores.end());
  if (options.temperature == 0) return best - scores.begin();
  std::vector<double> weights(scores.size());
  std::transform(scores.begin(), scores.end(), weights.begin(),
                 [&](double score) { return std::exp((score - *best) / options.temperature); });
  keep_likeliest(weights, options);
  std::partial_sum(weights.begin(), weights.end(), weights.begin());
  const float uniform = Random(options.seed, RandomPurpose::kSampling).uniform(step);
  return std::upper_bound(weights.begin(), weights.end(), uniform * weights.back()) -
         weights.begin();
}

}  // namespace halay
