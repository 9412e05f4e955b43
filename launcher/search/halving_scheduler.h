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
  /// The scores are those after the share 1 / `divisor` of its steps.
  std::int64_t divisor = 1;
  /// By fold; empty until all have one.
  std::vector<double> scores;
  double mean = 0;
  /// For ties.
  double mean_loss = 0;
  /// The scores' sample standard deviation.
  double spread = 0;
  std::int64_t samples = 0;
  double seconds = 0;
  std::string error;
};

/// Says which tasks are to run. With one rung that is all of them. With more it is successive
/// halving: a rung begins only when the one before is complete, so no choice depends on timing. A
/// trial keeps the rung that any earlier launch gave it.
class HalvingScheduler {
 public:
  struct Rules {
    std::int64_t folds = 1;
    std::int64_t rungs = 1;
    /// Each rung has one in so many of the trials before, and is so many times as long.
    std::int64_t factor = 3;
    Metric metric = Metric::kAccuracy;
    /// By the loss. A search of format 1 leaves a tie to the earlier trial.
    bool breaks_ties = true;
  };

  /// `costs` are those of the trials to run; the dearest go first, so that groups finish together.
  /// The others, up to `trials`, are of earlier launches and keep their places. The journal
  /// outlives it.
  HalvingScheduler(const Rules& rules, std::vector<double> costs, std::int64_t trials,
                   Journal& journal);

  /// Nothing while there is none, or the next rung must wait.
  std::optional<FoldTask> next();
  /// The checkpoint that `task` goes on from, or empty.
  std::string state_for(const FoldTask& task) const { return journal_.state_after(before(task)); }
  void finish(const FoldTask& task, const TaskResult& result, const std::string& state);
  /// Valid after `next` has given nothing.
  bool is_over() const { return running_ == 0 && queue_.empty(); }
  /// Of this rung.
  std::int64_t tasks_left() const { return running_ + std::ssize(queue_); }

  /// Best first.
  std::vector<TrialStatus> statuses() const;

 private:
  FoldTask before(const FoldTask& task) const {
    return {task.trial, task.fold, task.divisor * rules_.factor};
  }
  void begin_rung();
  void promote();
  /// After the tasks of one length. It has no scores unless all folds have one.
  TrialStatus standing_at(std::int64_t trial, std::int64_t divisor) const;
  /// After the longest.
  TrialStatus standing_of(std::int64_t trial) const;
  void sort(std::vector<TrialStatus>& statuses) const;

  Rules rules_;
  std::vector<double> costs_;
  std::int64_t trials_;
  Journal& journal_;
  std::int64_t first_divisor_ = 1;
  std::int64_t divisor_ = 1;
  /// By trial: the divisor of the last rung that it was admitted to.
  std::vector<std::int64_t> admitted_;
  std::deque<FoldTask> queue_;
  std::int64_t running_ = 0;
};

}  // namespace halay::search
