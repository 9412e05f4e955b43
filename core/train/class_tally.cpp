#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "core/train/tally.h"

namespace halay {
namespace {

using Counts = std::vector<std::int64_t>;

double ratio(std::int64_t part, std::int64_t whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

/// Ranks each class's targets against all others. Every rank gets all scores of the positives, of
/// which there are few, and compares its own negatives with them.
class AucTally {
 public:
  explicit AucTally(std::int64_t classes) : positives_(classes), negatives_(classes) {}

  /// A NaN could not be sorted, and has already spoilt the loss.
  void add(std::int64_t index, bool is_positive, float score) {
    (is_positive ? positives_ : negatives_)[index].push_back(std::isnan(score) ? 0 : score);
  }

  /// Returns, for each class, twice the count of pairs in which the positive has the higher score,
  /// plus the count of ties. Collective.
  Counts count_pairs(Communicator& group) {
    gather_positives(group);
    Counts pairs(positives_.size());
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      std::vector<float>& positives = positives_[index];
      std::sort(positives.begin(), positives.end());
      std::sort(negatives_[index].begin(), negatives_[index].end());
      auto tied = positives.begin();
      auto higher = positives.begin();
      for (const float negative : negatives_[index]) {
        while (tied != positives.end() && *tied < negative) ++tied;
        while (higher != positives.end() && *higher <= negative) ++higher;
        pairs[index] += (positives.end() - tied) + (positives.end() - higher);
      }
    }
    group.allreduce(view_of(pairs));
    return pairs;
  }

 private:
  void gather_positives(Communicator& group) {
    const std::size_t classes = positives_.size();
    Counts counts;
    for (const std::vector<float>& scores : positives_) counts.push_back(std::ssize(scores));
    counts = group.gather_sizes(counts);
    Counts sizes(group.size());
    for (std::size_t place = 0; place < counts.size(); ++place)
      sizes[place / classes] += counts[place];
    std::vector<float> all(std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}));
    auto next =
        all.begin() + std::accumulate(sizes.begin(), sizes.begin() + group.rank(), std::int64_t{0});
    for (std::vector<float>& scores : positives_) {
      next = std::copy(scores.begin(), scores.end(), next);
      scores.clear();
    }
    group.allgather(view_of(all), sizes);
    next = all.begin();
    for (std::size_t place = 0; place < counts.size(); next += counts[place++]) {
      std::vector<float>& scores = positives_[place % classes];
      scores.insert(scores.end(), next, next + counts[place]);
    }
  }

  std::vector<std::vector<float>> positives_;
  std::vector<std::vector<float>> negatives_;
};

class ClassTally final : public Tally {
 public:
  explicit ClassTally(const ClassTallyOptions& options)
      : options_(options), counts_(kCounts * options.classes) {
    if (options.has_auc) auc_.emplace(options.classes);
  }

  void add(const ScoredBatch& batch) override {
    const std::int64_t classes = options_.classes;
    for (std::size_t target = 0; target < batch.targets.size(); ++target) {
      if (batch.is_masked(target)) continue;
      if (options_.binary) {
        add_answer(static_cast<std::int64_t>(target % classes), batch.targets[target] >= 0.5F,
                   batch.outputs[target]);
      } else {
        add_label(static_cast<std::int64_t>(batch.targets[target]),
                  batch.outputs.subspan(target * classes, classes));
      }
    }
  }

  void finish(Communicator& group, const Schema& schema, Score& score) override {
    group.allreduce(view_of(counts_));
    group.allreduce(view_of(options_.confusion));
    const Counts pairs = auc_ ? auc_->count_pairs(group) : Counts();
    for (std::int64_t index = 0; index < options_.classes; ++index) {
      const std::int64_t support = count(index, kSupport);
      const std::int64_t predicted = count(index, kPredicted);
      const std::int64_t hits = count(index, kHits);
      // Like scikit-learn, the means leave out a class that is neither a label nor an answer.
      if (support + predicted == 0 && !options_.binary) continue;
      const std::int64_t others =
          (options_.binary ? count(index, kAnswers) : score.targets) - support;
      Figures figures{{Metric::kPrecision, ratio(hits, predicted)},
                      {Metric::kRecall, ratio(hits, support)},
                      {Metric::kF1, ratio(2 * hits, support + predicted)},
                      {Metric::kIou, ratio(hits, support + predicted - hits)}};
      if (auc_ && support > 0 && others > 0)
        figures[Metric::kAuc] = ratio(pairs[index], 2 * support * others);
      if (options_.binary) {
        const std::int64_t rejected = others - (predicted - hits);
        score.correct += hits + rejected;
        figures[Metric::kBalancedAccuracy] =
            (ratio(hits, support) + ratio(rejected, others)) / (support > 0 && others > 0 ? 2 : 1);
      } else if (support > 0) {
        figures[Metric::kBalancedAccuracy] = ratio(hits, support);
      }
      score.parts.push_back({options_.binary ? schema.output_name(index) : schema.class_name(index),
                             support, std::move(figures)});
    }
    average_parts(score);
    score.traits.has_accuracy = true;
    // For one class of several, this figure would only repeat the recall.
    for (PartScore& part : score.parts) {
      if (!options_.binary) part.figures.erase(Metric::kBalancedAccuracy);
    }
  }

 private:
  enum Count : std::uint8_t { kSupport, kPredicted, kHits, kAnswers, kCounts };

  std::int64_t& count(std::int64_t index, Count which) { return counts_[index * kCounts + which]; }

  void add_answer(std::int64_t index, bool is_yes, float logit) {
    ++count(index, kAnswers);
    if (is_yes) ++count(index, kSupport);
    if (logit > 0) ++count(index, kPredicted);
    if (is_yes && logit > 0) ++count(index, kHits);
    if (auc_) auc_->add(index, is_yes, logit);
  }

  void add_label(std::int64_t label, std::span<const float> logits) {
    const std::int64_t answer = std::max_element(logits.begin(), logits.end()) - logits.begin();
    ++count(label, kSupport);
    ++count(answer, kPredicted);
    if (answer == label) ++count(label, kHits);
    if (!options_.confusion.empty()) ++options_.confusion[label * options_.classes + answer];
    if (!auc_) return;
    // The score is the probability's logarithm. Taken in this way, it still tells apart answers
    // whose probabilities all round to 1.
    const double largest = logits[answer];
    double rest = 0;
    for (std::int64_t index = 0; index < options_.classes; ++index)
      rest += index == answer ? 0 : std::exp(logits[index] - largest);
    const double log_sum = std::log1p(rest);
    for (std::int64_t index = 0; index < options_.classes; ++index)
      auc_->add(index, index == label, static_cast<float>(logits[index] - largest - log_sum));
  }

  ClassTallyOptions options_;
  Counts counts_;
  std::optional<AucTally> auc_;
};

}  // namespace

std::unique_ptr<Tally> make_class_tally(const ClassTallyOptions& options) {
  return std::make_unique<ClassTally>(options);
}

void average_parts(Score& score) {
  std::map<Metric, double> counts;
  for (const PartScore& part : score.parts) {
    for (const auto& [metric, value] : part.figures) {
      score.figures[metric] += value;
      ++counts[metric];
    }
  }
  for (auto& [metric, value] : score.figures) value /= counts[metric];
}

}  // namespace halay
