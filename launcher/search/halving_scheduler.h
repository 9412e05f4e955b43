#pragma once

#include <set>

#include "launcher/search/scheduler.h"

namespace halay::search {

/// Runs a fixed list of a model's trials. With one rung, all of them run in full. With more rungs
/// this is successive halving: a rung begins only when the one before is complete, so no choice
/// depends on the groups. A trial keeps the rung that any earlier launch gave it.
class HalvingScheduler final : public Scheduler {
 public:
  /// Trials run in the order of `trials`.
  HalvingScheduler(const Parts& parts, std::vector<std::int64_t> trials);

  std::int64_t trials() const override { return std::ssize(trials_); }
  std::int64_t ended_trials() const override;
  double share_done() const override;

 private:
  void fill_queue() override;
  void after_tasks_of(std::int64_t trial) override { pass_rung(trial, true); }
  bool is_waiting(std::int64_t trial) const override;

  void begin_rung();
  /// Counts a trial as through this rung. `has_run` is false while a resume replays a rung. No
  /// checkpoint is removed then, since it may be from the next rung.
  void pass_rung(std::int64_t trial, bool has_run);
  void promote();
  std::int64_t divisor() const { return rules_.divisor_of(rung_); }
  std::int64_t places_after(std::int64_t trials) const;

  std::vector<std::int64_t> trials_;
  std::int64_t rung_ = 0;
  /// The trials that have been admitted to this rung, and how many of them are through it.
  std::set<std::int64_t> admitted_;
  std::int64_t through_ = 0;
  /// The best of those, which keep their checkpoints for the next rung.
  std::vector<TrialStatus> held_;
  /// The work of the earlier rungs, in trials of the first rung's length.
  double work_done_ = 0;
};

}  // namespace halay::search
