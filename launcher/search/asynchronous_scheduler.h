#pragma once

#include <set>

#include "launcher/search/scheduler.h"

namespace halay::search {

/// Starts trials one after another, as groups come free. With several rungs this is asynchronous
/// successive halving: a trial passes a rung if it is among the best of the earlier trials there.
///
/// To be repeatable, a trial may know only of those that began a fixed count of trials before it,
/// and waits for these. That count, the lag, grows with the groups and with a rung's length, so
/// that groups seldom wait.
class AsynchronousScheduler final : public Scheduler {
 public:
  struct Source {
    /// The trials that are already known, in their order.
    std::vector<std::int64_t> trials;
    /// If this is set, it gives further trials up to `limit`, or nothing once the space is used up.
    /// It gets what may be known of each earlier trial, which is nothing unless `learns` is set.
    std::function<std::optional<std::int64_t>(const std::vector<TrialStatus>&)> draw;
    std::int64_t limit = 0;
    bool learns = false;
    /// Returns whether a trial may start. One that is yet to be drawn has no index.
    std::function<bool(std::optional<std::int64_t>)> may_start;
    std::function<bool(std::int64_t)> has_checkpoint;
  };

  AsynchronousScheduler(const Parts& parts, Source source, std::int64_t groups);

  void record(const Task& task, const TaskResult& result) override;
  std::int64_t trials() const override { return limit_; }
  std::int64_t ended_trials() const override { return std::ssize(ended_); }
  double share_done() const override;

 private:
  /// What the trials may know of one rung.
  struct RungScores {
    std::int64_t lag = 0;
    /// The count of trials, from the first, whose scores are known.
    std::int64_t known = 0;
    /// These are sorted best first.
    std::vector<double> scores;
  };

  void fill_queue() override;
  void after_tasks_of(std::int64_t trial) override;
  bool is_waiting(std::int64_t trial) const override;

  /// Learns what the trial at `place` may know. Returns false if that has yet to happen.
  bool catch_up(std::int64_t place);
  void learn(std::int64_t place, std::int64_t rung);
  /// Returns the rungs of a trial that starts now.
  std::vector<Rung> present_rungs() const;
  /// Returns the divisor to which a trial is to be taken next, or nothing if it has ended.
  std::optional<std::int64_t> next_divisor(std::int64_t trial) const;
  bool goes_on(const TrialStatus& status) const;
  void queue_command(std::int64_t trial);
  void end(std::int64_t trial);

  Source source_;
  std::int64_t limit_;
  /// The count of trials that have been started or passed over.
  std::int64_t started_ = 0;
  std::set<std::int64_t> waiting_;
  std::set<std::int64_t> ended_;
  std::vector<RungScores> rungs_;
  /// What may be known of each trial, by its place in the order.
  std::vector<TrialStatus> known_;
  /// The rungs of each running trial.
  std::map<std::int64_t, std::vector<Rung>> trial_rungs_;
};

}  // namespace halay::search
