#pragma once

#include "core/base/wait_clock.h"
#include "launcher/supervisor/job_history.h"
#include "launcher/supervisor/launch.h"
#include "launcher/supervisor/rank_events.h"

namespace halay::supervisor {

/// One run of mpirun or srun. It forwards the launcher's standard error, after removing the ranks'
/// events from it.
class Attempt {
 public:
  enum class Ending : std::uint8_t {
    kDone,
    kBadInput,
    /// The job stopped on request, either after saving or before doing any work.
    kStopped,
    /// The job stopped on request, but did not save.
    kInterrupted,
    kFailed,
    kCommandNotFound
  };

  /// `history` records the events that later launches need. It must outlive this object.
  Attempt(const Launch& launch, const Options& options, JobHistory& history);

  /// Waits briefly, and returns the ending once the launcher has exited.
  std::optional<Ending> poll(bool should_stop);

  /// Terminates the job without asking it to save.
  void cancel();

  bool has_saved(Ending ending) const;
  /// Returns whether the job has saved, or has run so long that a failure is not a start-up
  /// failure.
  bool has_made_progress() const;
  bool has_resumed() const { return has_resumed_; }
  /// Returns whether only rank 0's host has seen the run folder.
  bool has_unshared_folder() const { return has_unshared_folder_; }
  bool has_trained() const { return ranks_.has_trained(); }
  /// Returns whether a rank or a host has died or fallen silent, as opposed to a failure of the
  /// whole job, such as a run that has diverged.
  bool has_lost_rank() const;

 private:
  void relay_errors();
  void take_event(const std::string& event);
  void scan_lines(std::string_view text);
  void take_launcher_line(const std::string& line);
  Ending ending_of(int status) const;

  const Options& options_;
  JobHistory& history_;
  std::string mark_;
  bool recovers_;
  std::optional<Seconds> longest_silence_;
  Process launcher_;
  /// Output that is held back because it may be the start of an event.
  std::string held_;
  /// The part of the current line that has arrived so far.
  std::string line_;
  WaitClock launching_;
  std::optional<Stopwatch> started_;
  std::optional<Stopwatch> requested_;
  std::optional<Stopwatch> cancelled_;
  RankEvents ranks_;
  bool stopped_while_launching_ = false;
  bool has_lost_host_ = false;
  bool was_interrupted_ = false;
  bool reports_saves_ = false;
  bool has_saved_ = false;
  bool has_resumed_ = false;
  bool has_unshared_folder_ = false;
};

}  // namespace halay::supervisor
