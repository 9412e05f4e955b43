#pragma once

#include <cstdint>
#include <string>

namespace halay {

/// Says which figures a loss gives beside its own value.
struct LossTraits {
  /// The log prints this name for a loss without an accuracy.
  std::string name = "loss";
  /// Whether the loss counts right answers.
  bool has_accuracy = false;
  /// Whether the classes are words, so that the exponential of the loss is a perplexity.
  bool has_perplexity = false;
};

/// The figure that decides which of two scores is better.
enum class Metric : std::uint8_t { kLoss, kAccuracy };

inline bool is_better(double value, double other, Metric metric) {
  return metric == Metric::kLoss ? value < other : value > other;
}

/// How a model did on some samples.
struct Score {
  /// The weighted sum of the loss's terms.
  double loss_sum = 0;
  std::int64_t correct = 0;
  std::int64_t samples = 0;
  /// The count of targets that are not masked. With one label for each sample, it is `samples`.
  std::int64_t targets = 0;
  /// The sum of the targets' weights. Without weights, it is `targets`.
  double weight = 0;
  LossTraits traits;
  /// The norm of a training step's gradient before clipping, or 0 if it was not measured.
  double gradient_norm = 0;
  /// The count of tokens that a language model has read, including those that are no target.
  std::int64_t tokens = 0;

  // Both are 0 if every target is masked.
  double loss() const { return targets > 0 ? loss_sum / weight : 0; }
  double accuracy() const {
    return targets > 0 ? static_cast<double>(correct) / static_cast<double>(targets) : 0;
  }

  double by(Metric metric) const { return metric == Metric::kLoss ? loss() : accuracy(); }

  Score& operator+=(const Score& other) {
    loss_sum += other.loss_sum;
    correct += other.correct;
    samples += other.samples;
    targets += other.targets;
    weight += other.weight;
    tokens += other.tokens;
    return *this;
  }
};

}  // namespace halay
