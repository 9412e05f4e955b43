#pragma once

#include <cstdint>

namespace halay {

/// What a model is to tell from a sample.
enum class Objective : std::uint8_t {
  /// One logit for each class, scored by softmax cross-entropy.
  kClass,
  /// The same with words for classes. Scores also give the perplexity.
  kNextWord,
  /// One number, scored by the mean squared error.
  kNumber,
};

/// What decides which of two scores is the better.
enum class Metric : std::uint8_t { kLoss, kAccuracy };

inline bool is_better(double value, double other, Metric metric) {
  return metric == Metric::kLoss ? value < other : value > other;
}

/// How a model did on some samples.
struct Score {
  double loss_sum = 0;
  std::int64_t correct = 0;
  std::int64_t samples = 0;
  Objective objective = Objective::kClass;

  double loss() const { return loss_sum / static_cast<double>(samples); }
  double accuracy() const { return static_cast<double>(correct) / static_cast<double>(samples); }

  double by(Metric metric) const { return metric == Metric::kLoss ? loss() : accuracy(); }

  Score& operator+=(const Score& other) {
    loss_sum += other.loss_sum;
    correct += other.correct;
    samples += other.samples;
    return *this;
  }
};

}  // namespace halay
