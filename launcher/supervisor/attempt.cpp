#include "launcher/supervisor/attempt.h"

#include <charconv>
#include <csignal>
#include <cstdio>
#include <utility>

#include "core/base/exit_status.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/text.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kTick{0.02};
/// A stop request is repeated at this interval, since a launcher may lose a signal. The first
/// request also waits this long after the start, so that the ranks can install their handlers.
constexpr Seconds kRequestInterval{1};
/// How long the launcher gets to exit after SIGTERM. It may wait for a lost host in vain, which
/// should not hold a restart up.
constexpr Seconds kExitLimit{3};
constexpr Seconds kExitLimitAfterRescue{1};
constexpr Seconds kShortestHealthyRun{60};

std::optional<int> leading_number(std::string_view text) {
  int number = 0;
  const bool found = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return found ? std::optional(number) : std::nullopt;
}

/// Removes mpirun's notices that a job was aborted because a rank has exited with the status of a
/// stop. Each stands between two rules, and arrives in one piece.
void erase_abort_notices(std::string& text) {
  const std::string rule = std::string(74, '-') + '\n';
  for (const char* phrase : {"the job has been aborted.\n", "Exit code:    75\n"}) {
    const std::size_t end = text.find(phrase + rule);
    const std::size_t start = end == std::string::npos ? end : text.rfind(rule, end);
    if (start != std::string::npos) text.erase(start, text.find(rule, end) + rule.size() - start);
  }
}

}  // namespace

Attempt::Attempt(const Launch& launch, const Options& options, JobHistory& history)
    : options_(options),
      history_(history),
      mark_(launch.mark.empty() ? "" : supervision::kMarkStart + launch.mark),
      recovers_(launch.recovers),
      longest_silence_(launch.longest_silence),
      launcher_(launch.line, Process::Capture::kErrors, launch.input) {
  if (mark_.empty()) started_.emplace();
}

std::optional<Attempt::Ending> Attempt::poll(bool should_stop) {
  launcher_.await_output(kTick);
  const std::optional<int> status = launcher_.status();
  relay_errors();
  if (status && ranks_.has_survivors() && !ranks_.has_rescued())
    log::warning("no survivor could save, so the job falls back to its last checkpoint");
  if (status) return ending_of(*status);

  if (!started_ && !cancelled_ && should_stop) {
    stopped_while_launching_ = true;
    cancel();
  }
  if (!started_ && !cancelled_ && launching_.read() > options_.start_timeout) {
    log::error(fmt::format(
        "no rank has started after {:g} s; a host does not answer, or --start-timeout is too short",
        options_.start_timeout.count()));
    cancel();
  }
  if (started_ && should_stop &&
      (requested_ ? requested_ : started_)->elapsed() > kRequestInterval) {
    launcher_.signal(SIGUSR1);
    requested_.emplace();
  }
  if (started_ && !cancelled_ && longest_silence_ && ranks_.silence() > *longest_silence_) {
    log::error(fmt::format("no rank has reported for {:g} s; the job's hosts are lost or cut off",
                           longest_silence_->count()));
    has_lost_host_ = true;
    cancel();
  }
  if (ranks_.is_beyond_saving()) cancel();
  if (cancelled_ &&
      cancelled_->elapsed() > (ranks_.has_rescued() ? kExitLimitAfterRescue : kExitLimit))
    launcher_.kill();
  return std::nullopt;
}

void Attempt::cancel() {
  if (cancelled_) return;
  launcher_.signal(SIGTERM);
  cancelled_.emplace();
}

bool Attempt::has_saved(Ending ending) const {
  // A command other than halay's reports no saves, so its status 75 counts as a save.
  return has_saved_ || (ending == Ending::kStopped && !reports_saves_ && !stopped_while_launching_);
}

bool Attempt::has_made_progress() const {
  return has_saved_ || (started_ && started_->elapsed() > kShortestHealthyRun);
}

bool Attempt::has_lost_rank() const {
  // In recovery mode, mpirun may end without a word once all ranks and their shells are dead.
  const bool has_vanished = recovers_ && started_ && !ranks_.first_status();
  return has_lost_host_ || has_vanished || ranks_.has_lost_trainer();
}

void Attempt::relay_errors() {
  // The reads are bounded, so that ranks that never stop writing cannot delay a stop request.
  for (int reads = 0; reads < 32; ++reads) {
    const std::string text = launcher_.take_output();
    if (text.empty()) return;
    held_ += text;
    std::string passed;
    while (!held_.empty()) {
      const std::size_t start = std::min(held_.find(supervision::kMarkStart), held_.size());
      passed += held_.substr(0, start);
      held_.erase(0, start);
      const std::size_t end = held_.find('\n');
      const bool is_event = !mark_.empty() && held_.starts_with(mark_);
      if (held_.empty() || mark_.starts_with(held_) || (is_event && end == std::string::npos))
        break;
      if (is_event) take_event(held_.substr(mark_.size(), end - mark_.size()));
      if (!is_event) passed += held_[0];
      held_.erase(0, is_event ? end + 1 : 1);
    }
    if (requested_) erase_abort_notices(passed);
    (void)std::fwrite(passed.data(), 1, passed.size(), stderr);
    scan_lines(passed);
  }
}

void Attempt::take_event(const std::string& event) {
  if (!started_) started_.emplace();
  if (event == supervision::kInterrupted) was_interrupted_ = true;
  if (event == supervision::kStopping) reports_saves_ = true;
  if (event.starts_with(supervision::kSaved)) has_saved_ = true;
  if (event.starts_with(supervision::kResumed)) has_resumed_ = true;
  if (event == supervision::kUnshared) has_unshared_folder_ = true;
  for (const auto kind : {supervision::kClaimed, supervision::kResumed, supervision::kSaved}) {
    if (event.starts_with(kind)) history_.add_event(event);
  }
  const bool had_failed = ranks_.first_status().has_value();
  ranks_.take(event);
  if (!had_failed && !ranks_.death().empty() && !requested_ && !cancelled_)
    log::error(ranks_.death());
}

void Attempt::scan_lines(std::string_view text) {
  constexpr std::size_t kLongestLine = 512;
  for (const char letter : text) {
    if (letter == '\n') {
      take_launcher_line(std::exchange(line_, {}));
    } else if (line_.size() < kLongestLine) {
      line_ += letter;
    }
  }
}

void Attempt::take_launcher_line(const std::string& line) {
  // If the ranks' standard error is redirected, only srun's log has their statuses.
  constexpr std::string_view kExit = ": Exited with exit code ";
  const std::size_t at = line.find(kExit);
  if (options_.through_srun && line.starts_with("srun: error: ") && at != std::string::npos) {
    if (const auto status = leading_number(line.substr(at + kExit.size())))
      ranks_.note_status(*status);
  }
  if (line.starts_with("PRTE has lost communication with a remote daemon")) has_lost_host_ = true;
}

Attempt::Ending Attempt::ending_of(int status) const {
  if (stopped_while_launching_) return Ending::kStopped;
  // Status 0 cannot always be trusted. mpirun exits with 0 if a signal arrives before its ranks
  // have started, in recovery mode, and in Open MPI 5 also if it loses a host.
  const bool is_doubtful = !started_ || cancelled_ || has_lost_host_ ||
                           (mark_.empty() && requested_) ||
                           (recovers_ && (!ranks_.have_all_ended() || ranks_.first_status()));
  if (status != kExitDone || is_doubtful) status = ranks_.first_status().value_or(status);
  // When one rank stops before the first step, the launcher kills the others.
  if (status == kExitStopped || (reports_saves_ && status > 128)) return Ending::kStopped;
  if (status == kExitBadInput) return Ending::kBadInput;
  if (requested_ && (was_interrupted_ || status == 128 + SIGUSR1)) return Ending::kInterrupted;
  if (status == kExitDone && !started_ && !cancelled_)
    log::error("the launcher has ended without passing on any rank's standard error");
  if (status == kExitDone && is_doubtful)
    return requested_ ? Ending::kInterrupted : Ending::kFailed;
  // A shell exits with 126 or 127 when it cannot start the command.
  if (started_ && (status == 126 || status == 127)) return Ending::kCommandNotFound;
  return status == kExitDone ? Ending::kDone : Ending::kFailed;
}

}  // namespace halay::supervisor
