#pragma once

#include "core/base/wait_clock.h"
#include "launcher/supervisor/job_history.h"
#include "launcher/supervisor/launch.h"

namespace halay::supervisor {

/// One run of the launcher. It passes the launcher's standard error on, less the ranks' events.
class Attempt {
 public:
  enum class Ending : std::uint8_t {
    kDone,
    kBadInput,
    /// With its work saved, or before it had done any.
    kStopped,
    /// On request, but without a save.
    kInterrupted,
    kFailed,
    kCommandNotFound
  };

  /// `memory` takes the events that later launches need, and outlives it.
  Attempt(const Launch& launch, const Options& options, JobHistory& history);

  /// Waits a moment, and gives the ending once there is one.
  std::optional<Ending> poll(bool should_stop);

  /// Ends it without a save.
  void cancel();

  bool has_saved(Ending ending) const;
  /// Whether it has saved, or has run so long that a failure is not one of its start.
  bool has_made_progress() const;

 private:
  void relay_errors();
  void take_event(const std::string& event);
  void scan_lines(std::string_view text);
  void take_launcher_line(const std::string& line);
  Ending ending_of(int status) const;

  const Options& options_;
  JobHistory& history_;
  std::string mark_;
  Process launcher_;
  /// What may be the start of an event.
  std::string held_;
  /// The start of the line that is being scanned.
  std::string line_;
  WaitClock launching_;
  std::optional<Stopwatch> started_;
  std::optional<Stopwatch> requested_;
  std::optional<Stopwatch> failed_;
  std::optional<Stopwatch> cancelled_;
  /// Of the first rank to fail, which a launcher may not give.
  std::optional<int> own_status_;
  bool stopped_while_launching_ = false;
  bool has_lost_host_ = false;
  bool was_interrupted_ = false;
  bool reports_saves_ = false;
  bool has_saved_ = false;
};

}  // namespace halay::supervisor
