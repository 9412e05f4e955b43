#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "halay/graph/score.h"
#include "launcher/search/journal.h"

namespace halay::search {

/// How far a trial has come.
struct TrialStatus {
  enum class Status : std::uint8_t { kFinished, kStopped, kWaiting, kFailed };

  std::int64_t trial = 0;
  Status status = Status::kWaiting;
  /// The scores are those after 1 / `divisor` of the trial's steps.
  std::int64_t divisor = 1;
  /// There is one score for each fold, or none until all folds have one.
  std::vector<double> scores;
  double mean = 0;
  /// The mean loss breaks ties.
  double mean_loss = 0;
  /// The scores' sample standard deviation.
  double spread = 0;
  std::int64_t samples = 0;
  double seconds = 0;
  std::string error;
};

/// Decides which tasks run. With one rung, all of them do. With more rungs this is successive
/// halving. A rung begins only when the one before is complete, so no choice depends on timing. A
/// trial keeps the rung that any earlier launch gave it.
class HalvingScheduler {
 public:
  struct Rules {
    std::int64_t folds = 1;
    std::int64_t rungs = 1;
    /// Each rung keeps 1 / `factor` of the trials, and trains them `factor` times as long.
    std::int64_t factor = 3;
    Metric metric = Metric::kAccuracy;
    /// Whether a tie goes to the lower loss. A search of format 1 leaves a tie to the earlier
    /// trial.
    bool breaks_ties = true;
  };

  /// `costs` are those of the trials to run; the most costly go first, so that groups finish
  /// together. The others, up to `trials`, are of earlier launches and keep their places. The
  /// journal outlives it.
  HalvingScheduler(const Rules& rules, std::vector<double> costs, std::int64_t trials,
                   Journal& journal);

  /// Returns nothing if no task is left, or if the next rung must wait for running tasks.
  std::optional<FoldTask> next();
  /// Returns the checkpoint that `task` goes on from, or empty.
  std::string state_for(const FoldTask& task) const { return journal_.state_after(before(task)); }
  void finish(const FoldTask& task, const TaskResult& result, const std::string& state);
  /// Call this only after `next` has returned nothing.
  bool is_over() const { return running_ == 0 && queue_.empty(); }
  /// Returns the count of unfinished tasks in this rung.
  std::int64_t tasks_left() const { return running_ + std::ssize(queue_); }

  /// Returns all trials' statuses, best first.
  std::vector<TrialStatus> statuses() const;

 private:
  FoldTask before(const FoldTask& task) const {
    return {task.trial, task.fold, task.divisor * rules_.factor};
  }
  void begin_rung();
  void promote();
  /// Returns the status after the tasks of one length. It has no scores unless all folds have one.
  TrialStatus status_at(std::int64_t trial, std::int64_t divisor) const;
  /// Returns the status after the trial's longest tasks.
  TrialStatus status_of(std::int64_t trial) const;
  void sort(std::vector<TrialStatus>& statuses) const;

  Rules rules_;
  std::vector<double> costs_;
  std::int64_t trials_;
  Journal& journal_;
  std::int64_t first_divisor_ = 1;
  std::int64_t divisor_ = 1;
  /// Each trial's entry is the divisor of the last rung that it was admitted to.
  std::vector<std::int64_t> admitted_;
  std::deque<FoldTask> queue_;
  std::int64_t running_ = 0;
};

}  // namespace halay::search
