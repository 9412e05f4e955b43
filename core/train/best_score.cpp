#include "core/train/best_score.h"

#include <sstream>

#include "core/base/text.h"

namespace halay {

BestScore::BestScore(Metric metric, std::int64_t patience, const std::string& saved,
                     std::int64_t format)
    : metric_(metric), patience_(patience), breaks_ties_(format > 1) {
  EvalReport report;
  Score& score = report.score;
  std::istringstream numbers(saved);
  if (numbers >> report.step >> report.epoch >> score.loss_sum >> score.correct >> score.samples)
    best_ = report;
  if (std::int64_t epoch = 0; numbers >> epoch) scored_epoch_ = epoch;
}

bool BestScore::consider(const EvalReport& report) {
  scored_epoch_ = report.epoch;
  const Score& score = report.score;
  if (best_) {
    const bool is_tie = breaks_ties_ && score.by(metric_) == best_->score.by(metric_);
    const Metric metric = is_tie ? Metric::kLoss : metric_;
    if (!is_better(score.by(metric), best_->score.by(metric), metric)) return false;
  }
  best_ = report;
  return true;
}

std::string BestScore::describe() const {
  const EvalReport& best = best_.value();
  return fmt::format(
      "the best {}, {:.4g}, was that of epoch {}, and best.safetensors has its weights",
      name_of(metric_), best.score.by(metric_), best.epoch);
}

std::string BestScore::to_text() const {
  if (!best_) return "";
  const Score& score = best_->score;
  return fmt::format("{} {} {} {} {} {}", best_->step, best_->epoch, score.loss_sum, score.correct,
                     score.samples, scored_epoch_.value_or(best_->epoch));
}

}  // namespace halay
