#include "core/train/best_score.h"

#include <sstream>

#include "core/base/text.h"
#include "core/io/safetensors.h"
#include "core/train/metrics.h"
#include "halay/base/errors.h"
#include "halay/train/evaluator.h"

namespace halay {
namespace {

constexpr const char* kBestKey = "halay.best";
/// The key has this name because format 1 chose by the test split.
constexpr const char* kDataKey = "halay.test_data";
/// This has the best score's figure, if its metric is neither the loss nor the accuracy.
constexpr const char* kFigureKey = "halay.best_figure";
constexpr const char* kMetricKey = "halay.metric";

}  // namespace

Metric choose_metric(std::optional<Metric> given, const LossTraits& traits,
                     const std::string& model) {
  const bool is_binary = traits.outputs == LossTraits::Outputs::kBinaryLogits;
  const auto refuse = [&](std::string_view needs, std::string_view predicts) {
    throw InputError(fmt::format("--metric {} needs {}, but {} predicts {}", name_of(*given), needs,
                                 model, predicts));
  };
  if (given >= Metric::kMae) {
    if (traits.outputs != LossTraits::Outputs::kNumbers)
      refuse("numbers", traits.has_accuracy || is_binary ? "classes" : "something else");
  } else if (given >= Metric::kAccuracy) {
    if (!traits.has_accuracy && !is_binary) refuse("classes", "a number");
    if (given > Metric::kAccuracy && traits.has_perplexity) refuse("classes", "words");
  }
  return given.value_or(traits.has_accuracy && !traits.has_perplexity ? Metric::kAccuracy
                                                                      : Metric::kLoss);
}

void require_room_for(Metric metric, std::int64_t outputs) {
  if (metric != Metric::kAuc || outputs <= Evaluator::kAucOutputLimit) return;
  throw InputError(
      fmt::format("--metric auc holds all {} outputs of an evaluation, and takes at most {}; "
                  "choose another metric, or validate on less",
                  outputs, Evaluator::kAucOutputLimit));
}

BestScore::BestScore(Rules rules, const Metadata& checkpoint) : rules_(std::move(rules)) {
  const std::string saved = entry_of(checkpoint, kBestKey);
  const std::string metric = entry_of(checkpoint, kMetricKey);
  const bool compares = !rules_.data.empty() && entry_of(checkpoint, kDataKey) == rules_.data &&
                        (metric.empty() || metric == name_of(rules_.metric));
  discards_saved_score_ = !saved.empty() && !compares;

  EvalReport report;
  Score& score = report.score;
  std::istringstream numbers(compares ? saved : "");
  if (!(numbers >> report.step >> report.epoch >> score.loss_sum >> score.correct >> score.samples))
    return;
  if (std::int64_t epoch = 0; numbers >> epoch) scored_epoch_ = epoch;
  if (!(numbers >> score.targets >> score.weight)) {
    score.targets = score.samples;
    score.weight = static_cast<double>(score.samples);
  }
  if (double figure = 0; std::istringstream(entry_of(checkpoint, kFigureKey)) >> figure)
    score.figures[rules_.metric] = figure;
  best_ = report;
}

bool BestScore::has_run_out(std::int64_t step) const {
  const std::int64_t epoch = step / rules_.steps_per_epoch;
  return step % rules_.steps_per_epoch == 0 && rules_.patience > 0 && best_ &&
         epoch - best_->epoch >= rules_.patience && scored_epoch_.value_or(epoch) == epoch;
}

std::string BestScore::describe() const {
  const EvalReport& best = best_.value();
  return fmt::format(
      "the best {}, {:.4g}, was that of {}epoch {}", name_of(rules_.metric),
      best.score.by(rules_.metric),
      best.step % rules_.steps_per_epoch == 0 ? "" : fmt::format("step {} in ", best.step),
      best.epoch);
}

bool BestScore::is_improved_by(const Score& score) const {
  if (!best_ || rules_.data.empty()) return true;
  // If the validation split leaves the metric undefined, as one class does AUC, the loss decides.
  const double value = score.by(rules_.metric);
  const bool is_tie =
      std::isnan(value) || (rules_.breaks_ties && value == best_->score.by(rules_.metric));
  const Metric metric = is_tie ? Metric::kLoss : rules_.metric;
  return is_better(score.by(metric), best_->score.by(metric), metric);
}

void BestScore::on_evaluation(const EvalReport& report, TrainerRequests& requests) {
  // Scores that choose nothing are not worth a save within an epoch.
  const bool ends_epoch =
      report.step % rules_.steps_per_epoch == 0 || report.step == rules_.last_step;
  if (rules_.data.empty() && !ends_epoch && rules_.eval_every > 0 &&
      report.step % rules_.eval_every == 0)
    return;
  scored_epoch_ = report.epoch;
  if (is_improved_by(report.score)) {
    best_ = report;
    requests.save_as_best = true;
  }
  requests.stop = requests.stop || has_run_out(report.step);
}

void BestScore::on_save(Metadata& notes) {
  if (rules_.data.empty()) return;
  notes[kDataKey] = rules_.data;
  notes[kMetricKey] = name_of(rules_.metric);
  std::string& text = notes[kBestKey];
  if (!best_) return;
  const Score& score = best_->score;
  if (score.figures.contains(rules_.metric))
    notes[kFigureKey] = fmt::to_string(score.by(rules_.metric));
  text = fmt::format("{} {} {} {} {} {}", best_->step, best_->epoch, score.loss_sum, score.correct,
                     score.samples, scored_epoch_.value_or(best_->epoch));
  if (score.targets != score.samples || score.weight != static_cast<double>(score.samples))
    text += fmt::format(" {} {}", score.targets, score.weight);
}

}  // namespace halay
