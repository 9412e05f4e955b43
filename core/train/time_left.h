#pragma once

#include "core/train/run_history.h"
#include "halay/train/callback.h"

namespace halay {

/// Estimates how long a run will yet take, with its evaluations and saves, and notes that in the
/// run's history.
class TimeLeft final : public Callback {
 public:
  struct Evaluations {
    /// See TrainOptions::eval_every.
    std::int64_t every = 0;
    /// The samples of each evaluation during training, and of the test at the end.
    std::int64_t samples = 0;
    std::int64_t test_samples = 0;
  };

  /// `history` is null, or outlives this object.
  TimeLeft(const Evaluations& evaluations, RunHistory* history)
      : plan_(evaluations), history_(history) {}

  /// Returns the time from the latest step to the run's end. Call it once a step has been taken.
  Seconds estimate() const;

  void on_start(const StartReport& report, TrainerRequests& requests) override;
  void on_step(const StepReport& report, TrainerRequests& requests) override;
  void on_evaluation(const EvalReport& report, TrainerRequests& requests) override;
  void on_pause(std::int64_t step) override;

 private:
  std::int64_t evaluations_left() const;

  Evaluations plan_;
  RunHistory* history_;
  std::int64_t last_step_ = 0;
  std::int64_t steps_per_epoch_ = 1;
  std::int64_t step_ = 0;
  /// This launch's steps, and the first of them apart, since it also sets things up.
  std::int64_t steps_ = 0;
  Seconds stepping_{};
  Seconds first_step_{};
  std::int64_t largest_batch_ = 1;
  /// The time of the pauses, without their evaluations.
  Seconds pausing_{};
  /// The duration of the latest evaluation.
  std::optional<Seconds> evaluation_;
  Stopwatch since_call_;
};

}  // namespace halay
