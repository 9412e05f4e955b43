#pragma once

#include <memory>
#include <set>

#include "core/train/run_history.h"
#include "launcher/search/scheduler.h"
#include "launcher/search/search_flags.h"
#include "launcher/search/tpe.h"
#include "launcher/search/trial_folders.h"
#include "launcher/search/trials.h"

namespace halay::search {

/// Rank 0's part of a search. It holds the folder, chooses the tasks, and records what comes of
/// them. All arguments of the constructor outlive it.
class Coordinator {
 public:
  /// `identity` has the facts that every trial depends on. Throws InputError if --out holds
  /// anything else than this search.
  Coordinator(const Flags& flags, const Plan& plan, Trials& trials, const nlohmann::json& identity,
              const Communicator& world);

  const Path& folder() const { return out_; }
  const FolderLock& lock() const { return journal_.lock(); }

  /// Returns nothing if no task is left, or if the next one must wait for those that are running.
  std::optional<Order> next();
  void take(const Task& task, const Report& report);

  /// Returns whether the files that show how the search stands are out of date.
  bool is_due_to_write() const;
  void write_progress();

  /// Writes the winner's files, prints the leaderboard, and returns the winner's own flags.
  nlohmann::json conclude();
  /// Records how this launch has ended, as far as the folder can still be written.
  void note_end(RunState state, const std::string& error = "");

 private:
  /// Makes a trial one of this launch. Returns false if it is one already, as when a space has two
  /// spellings of one value.
  bool take_on(std::int64_t trial, const Candidate& candidate);
  void open_study();
  /// Starts afresh after a launch in which every trial has failed, since the cause may be mended.
  void forget_failures();
  void schedule();
  /// Returns the values of a trial that this launch could have drawn, and nothing for any other.
  std::optional<Candidate> own_candidate(const Study::Entry& entry) const;
  bool may_start(std::optional<std::int64_t> trial) const;
  Observations observe(const std::vector<TrialStatus>& known) const;
  std::optional<std::int64_t> draw(const std::vector<TrialStatus>& known);
  Study::Entry entry_of(const Candidate& candidate) const;

  /// Returns the time that all launches have taken, without their start-up.
  Seconds spent() const { return spent_earlier_ + clock_.elapsed(); }
  std::optional<Seconds> time_left() const;
  void log_result(const Task& task, const Report& report) const;

  const Flags& flags_;
  const Plan& plan_;
  const Rules& rules_;
  Trials& trials_;
  Path out_;
  Journal journal_;
  std::optional<Study> study_;
  std::optional<TrialFolders> folders_;
  std::optional<RunHistory> history_;
  /// The study's indices of this launch's trials, and their values, in the order of drawing.
  std::vector<std::int64_t> order_;
  std::vector<Candidate> candidates_;
  std::set<std::int64_t> own_trials_;
  std::set<Candidate> taken_;
  std::unique_ptr<Scheduler> scheduler_;
  std::int64_t groups_;
  /// The time of each task that is running, by its trial and its run.
  std::map<std::pair<std::int64_t, std::int64_t>, Stopwatch> running_;
  Seconds spent_earlier_{};
  Stopwatch clock_;
  Stopwatch since_written_;
  bool has_news_ = false;
  bool has_score_ = false;
  /// The best trial that has finished.
  std::optional<TrialStatus> best_;
};

}  // namespace halay::search
