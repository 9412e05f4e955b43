#include "core/train/time_left.h"

#include <algorithm>
#include <numeric>

namespace halay {

void TimeLeft::on_start(const StartReport& report, TrainerRequests& /*requests*/) {
  last_step_ = report.last_step;
  steps_per_epoch_ = report.steps_per_epoch;
  since_call_.restart();
}

void TimeLeft::on_step(const StepReport& report, TrainerRequests& /*requests*/) {
  step_ = report.step;
  (steps_++ == 0 ? first_step_ : stepping_) += Seconds(report.seconds);
  largest_batch_ = std::max(largest_batch_, report.score.samples);
  since_call_.restart();
  if (history_ != nullptr && history_->progress_is_due())
    history_->note_progress(step_, estimate());
}

void TimeLeft::on_evaluation(const EvalReport& /*report*/, TrainerRequests& /*requests*/) {
  evaluation_ = since_call_.restart();
}

void TimeLeft::on_pause(std::int64_t /*step*/) { pausing_ += since_call_.restart(); }

/// The latest step's own evaluation is among them, since it follows the step.
std::int64_t TimeLeft::evaluations_left() const {
  const auto before_last = [&](std::int64_t period) {
    return (last_step_ - 1) / period - (step_ - 1) / period;
  };
  std::int64_t count = 1 + before_last(steps_per_epoch_);
  if (plan_.every == 0) return count;
  count += before_last(plan_.every);
  // Steps at which both periods end are counted twice so far.
  const std::int64_t epochs = plan_.every / std::gcd(plan_.every, steps_per_epoch_);
  if (epochs <= last_step_ / steps_per_epoch_) count -= before_last(epochs * steps_per_epoch_);
  return count;
}

Seconds TimeLeft::estimate() const {
  // Until an evaluation has been timed: a forward pass is about a third of a step's work.
  constexpr double kForwardShare = 1.0 / 3;
  const Seconds step = steps_ > 1 ? stepping_ / (steps_ - 1) : first_step_;
  const Seconds sample = evaluation_ ? *evaluation_ / std::max<std::int64_t>(plan_.samples, 1)
                                     : kForwardShare * step / largest_batch_;
  return (step + pausing_ / steps_) * (last_step_ - step_) +
         sample * plan_.samples * evaluations_left() + sample * plan_.test_samples;
}

}  // namespace halay
