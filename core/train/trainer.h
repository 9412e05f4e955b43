#pragma once

#include "core/checkpoint/snapshot.h"
#include "core/train/best_score.h"
#include "core/train/metrics.h"
#include "core/train/run_records.h"
#include "core/train/timeline.h"
#include "halay/optim/rate_schedule.h"
#include "halay/train/evaluator.h"

namespace halay {

struct TrainingPlan {
  /// In a checkpoint whose evaluation a stop has cut short.
  static constexpr const char* kOwedKey = "halay.evaluation_owed";

  /// Its `total_steps` is where training stops.
  RateSchedule schedule;
  Path run;
  CheckpointOptions checkpoints;
  /// In steps, beside each epoch's end and the run's. With 0, after ten minutes without one.
  std::int64_t checkpoint_every = 0;
  /// In steps. With 0, the metrics get every step and the log goes by the clock.
  std::int64_t log_every = 0;
  /// In steps. 0 for never.
  std::int64_t sample_every = 0;
  /// The split that is scored after each epoch.
  std::string split = "test";
  /// As it stands at the start. Without it scores choose nothing, and the latest weights are the
  /// best.
  std::optional<BestScore> best;
  /// Whether the step that it starts from has yet to be evaluated.
  bool evaluation_is_owed = false;
};

/// What training works on.
struct TrainingParts {
  Model& model;
  DistributedOptimizer& optimizer;
  Loader& loader;
  Communicator& group;
  /// Null to skip evaluation.
  Evaluator* evaluator = nullptr;
  /// Null on every rank but 0.
  RunRecords* records = nullptr;
  /// Null for none.
  Timeline* timeline = nullptr;
  /// Called on every rank after each `TrainingPlan::sample_every` steps, with the step.
  std::function<void(std::int64_t)> sample;
};

/// Trains from the optimizer's step to the plan's last, evaluating and saving after each epoch and
/// at the end; or until the best score has run out. Returns the last evaluation. Once
/// `stop_requested` on any rank, it saves and throws Stopped. Collective.
std::optional<EvalReport> train(const TrainingPlan& plan, const TrainingParts& parts);

}  // namespace halay
