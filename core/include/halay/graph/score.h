#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <vector>

namespace halay {

/// Says which figures a loss gives beside its own value.
struct LossTraits {
  /// The log prints this name for a loss without an accuracy.
  std::string name = "loss";
  /// Whether the loss counts right answers.
  bool has_accuracy = false;
  /// Whether the classes are words, so that the exponential of the loss is a perplexity.
  bool has_perplexity = false;

  enum class Outputs : std::uint8_t { kOther, kBinaryLogits, kNumbers };
  /// What the outputs are, if each has a float32 target of its own.
  Outputs outputs = Outputs::kOther;
  /// Whether a loss of numbers is in their units, and not in the squares of those.
  bool has_targets_units = false;
};

/// The figure that decides which of two scores is better.
enum class Metric : std::uint8_t {
  kLoss,
  kAccuracy,
  // These are means over the classes.
  kBalancedAccuracy,
  kPrecision,
  kRecall,
  kF1,
  kIou,
  kAuc,
  // These are means over the targets.
  kMae,
  kR2
};

inline bool is_better(double value, double other, Metric metric) {
  return metric == Metric::kLoss || metric == Metric::kMae ? value < other : value > other;
}

/// An evaluation's figures, without those that the data leaves undefined.
using Figures = std::map<Metric, double>;

/// How a model did on one class, or on one of several numbers that it predicts.
struct PartScore {
  std::string name;
  /// The count of targets that are of this class, or that have this number.
  std::int64_t support = 0;
  Figures figures;
};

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
  /// Only an Evaluator fills these two, and `+=` does not combine them.
  Figures figures;
  std::vector<PartScore> parts;

  // Both are 0 if every target is masked.
  double loss() const { return targets > 0 ? loss_sum / weight : 0; }
  double accuracy() const {
    return targets > 0 ? static_cast<double>(correct) / static_cast<double>(targets) : 0;
  }

  /// Returns NaN if the score has no such figure.
  double by(Metric metric) const {
    if (metric == Metric::kLoss) return loss();
    if (metric == Metric::kAccuracy) return accuracy();
    return figures.contains(metric) ? figures.at(metric) : std::numeric_limits<double>::quiet_NaN();
  }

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
