#pragma once

#include <deque>
#include <functional>

#include "launcher/search/standings.h"

namespace halay::search {

/// Decides which tasks run, and records their results. No decision depends on timing.
class Scheduler {
 public:
  /// All of these outlive the scheduler.
  struct Parts {
    const Rules& rules;
    Journal& journal;
    /// Is called when none of a trial's tasks is running, and its checkpoints are not needed.
    std::function<void(std::int64_t)> release;
  };

  explicit Scheduler(const Parts& parts)
      : rules_(parts.rules),
        journal_(parts.journal),
        standings_(rules_, journal_),
        release_(parts.release) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  virtual ~Scheduler() = default;

  /// Returns nothing if no task is left, or if the next one must wait for those that are running.
  std::optional<Task> next();
  /// Takes a result of a task that has ended, or of a rung that a running command has passed.
  virtual void record(const Task& task, const TaskResult& result) { journal_.record(task, result); }
  /// Call this once a task has ended, and its results are recorded.
  void finish(const Task& task);

  /// Returns the count of the trials of this launch, so far or in all.
  virtual std::int64_t trials() const = 0;
  /// Returns how many of them have ended: finished, failed, or stopped by halving.
  virtual std::int64_t ended_trials() const = 0;
  /// Returns the share of all the work that is done.
  virtual double share_done() const = 0;

  /// Returns the statuses of all trials that have run or are waiting, best first.
  std::vector<TrialStatus> statuses() const;

 protected:
  /// Queues the tasks that come next, if any can. It is called when the queue is empty.
  virtual void fill_queue() = 0;
  /// Is called when the last of a trial's queued and running tasks has ended.
  virtual void after_tasks_of(std::int64_t trial) = 0;
  /// Returns whether a trial that has neither finished nor failed is still to run.
  virtual bool is_waiting(std::int64_t trial) const = 0;

  /// Queues a trial's runs that lack a result at `divisor`, up to one that has failed.
  void queue_runs(std::int64_t trial, std::int64_t divisor);
  void queue(Task task);
  bool has_tasks(std::int64_t trial) const { return open_tasks_.contains(trial); }
  bool has_tasks() const { return !open_tasks_.empty(); }

  const Rules& rules_;
  Journal& journal_;
  const Standings standings_;
  const std::function<void(std::int64_t)> release_;

 private:
  std::deque<Task> queue_;
  /// The count of queued and running tasks, for each trial that has any.
  std::map<std::int64_t, std::int64_t> open_tasks_;
};

}  // namespace halay::search
