#include "core/train/best_score.h"

#include <sstream>

#include "core/base/text.h"

namespace halay {

BestScore::BestScore(Metric metric, std::int64_t patience, const std::string& saved)
    : metric_(metric), patience_(patience) {
  EvalReport report;
  Score& score = report.score;
  std::istringstream numbers(saved);
  if (numbers >> report.step >> report.epoch >> score.loss_sum >> score.correct >> score.samples)
    best_ = report;
}

bool BestScore::consider(const EvalReport& report) {
  if (best_ && !is_better(report.score.by(metric_), report.score.loss(), best_->score.by(metric_),
                          best_->score.loss(), metric_))
    return false;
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
  return fmt::format("{} {} {} {} {}", best_->step, best_->epoch, score.loss_sum, score.correct,
                     score.samples);
}

}  // namespace halay
