#include "launcher/supervisor/supervisor.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "core/base/exit_status.h"
#include "core/base/interrupts.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/attempt.h"
#include "launcher/supervisor/job_hosts.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kTick{0.02};
constexpr Seconds kLongestPause{60};
constexpr int kMostUnsavedStops = 3;
constexpr int kMostFutileLaunches = 5;
/// How long a job gets to stop before it is cancelled and requeued. The batch scripts have SLURM
/// signal 300 s before the time limit, and past that limit a job cannot requeue itself.
constexpr Seconds kRequeueLimit{240};

std::atomic<int> last_signal = 0;
std::atomic<bool> interrupted_again = false;

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int number) {
    last_signal = number;
    if (number == SIGINT && note_interrupt()) interrupted_again = true;
  };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGUSR1, SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction before {};
    sigaction(number, nullptr, &before);
    // An ignored SIGHUP or SIGINT stays ignored: nohup ignores the first, and a script's background
    // job the second.
    if (number == SIGUSR1 || number == SIGTERM || before.sa_handler != SIG_IGN)
      sigaction(number, &action, nullptr);
  }
  // The job must survive if the reader of its log exits. An empty handler is used, since children
  // would inherit an ignored signal.
  action.sa_handler = [](int /*number*/) {};
  sigaction(SIGPIPE, &action, nullptr);
}

class Supervisor {
 public:
  explicit Supervisor(const Options& options)
      : options_(options), history_(options), hosts_(options, [] { return last_signal != 0; }) {
    prepare_environment(options);
  }

  int run() {
    while (true) {
      hosts_.choose(has_failed_, has_trained_);
      if (last_signal != 0) return stopped(!has_failed_);
      const Ending ending = launch();
      if (ending == Ending::kDone) return ended(kExitDone);
      if (ending == Ending::kBadInput) return ended(kExitBadInput);
      if (ending == Ending::kCommandNotFound)
        throw InputError(fmt::format("cannot start {} on the job's hosts", options_.command[0]));
      if (ending != Ending::kFailed && (last_signal != 0 || !hosts_changed_))
        return stopped(ending == Ending::kStopped);
      if (ending != Ending::kFailed) continue;
      if (last_signal == SIGUSR1 && options_.requeue) return stopped(false);
      // After SIGTERM, SLURM may still requeue the job.
      if (last_signal != 0) return kExitFailure;
      const std::optional<std::string> restart = count_restart();
      if (!restart) return ended(kExitFailure);
      pause_before(*restart);
    }
  }

 private:
  using Ending = Attempt::Ending;

  Ending launch() {
    hosts_changed_ = false;
    const bool will_restart = options_.restarts_after_losses || restarts_ < options_.max_restarts;
    setenv(supervision::kWillRestartVariable, will_restart ? "1" : "", 1);
    Attempt attempt(prepare_launch(options_, hosts_.hosts(), hosts_.ranks(), ++attempts_), options_,
                    history_);
    Stopwatch since_signal;
    std::optional<Ending> ending;
    while (!(ending = attempt.poll(last_signal != 0 || hosts_changed_))) {
      hosts_changed_ = hosts_changed_ || hosts_.have_changed();
      if (last_signal == 0) since_signal.restart();
      if (interrupted_again || (options_.requeue && since_signal.elapsed() > kRequeueLimit))
        attempt.cancel();
    }
    made_progress_ = attempt.has_made_progress();
    has_saved_ = attempt.has_saved(*ending);
    // A command that takes a new run folder in each launch saves, but gets no further.
    const bool has_advanced = has_saved_ && (attempt.has_resumed() || !has_ever_saved_);
    futile_launches_ = has_advanced ? 0 : futile_launches_ + 1;
    has_ever_saved_ = has_ever_saved_ || has_saved_;
    has_failed_ = ending == Ending::kFailed;
    if (attempt.has_unshared_folder()) hosts_.require_root_host();
    has_lost_rank_ = attempt.has_lost_rank();
    has_started_training_ = attempt.has_trained();
    has_trained_ = has_trained_ || has_started_training_;
    return *ending;
  }

  /// Returns the words for the log, or nothing if the failed job is not to be restarted.
  std::optional<std::string> count_restart() {
    // A host that has just died may also keep the next launch from starting.
    const bool is_loss = has_trained_ && (has_lost_rank_ || !has_started_training_);
    if (is_loss && options_.restarts_after_losses) {
      if (futile_launches_ < kMostFutileLaunches) return "the job has lost a rank; restarting";
      log::error(fmt::format("the job has got no further in {} launches, so it is not restarted",
                             kMostFutileLaunches));
      return std::nullopt;
    }
    if (restarts_++ == options_.max_restarts) return std::nullopt;
    return fmt::format("the job has failed; restart {} of {}", restarts_, options_.max_restarts);
  }

  /// The pause doubles while launches make no progress, which gives a host time to reboot.
  void pause_before(const std::string& restart) {
    if (made_progress_) pause_ = {};
    log::warning(restart + (pause_ > Seconds() ? fmt::format(" in {:g} s", pause_.count()) : ""));
    for (const Stopwatch waiting; waiting.elapsed() < pause_ && last_signal == 0;)
      std::this_thread::sleep_for(kTick);
    pause_ = std::clamp(2 * pause_, Seconds(1), kLongestPause);
  }

  int ended(int status) const {
    history_.remove_files();
    return status;
  }

  int stopped(bool nothing_is_lost) {
    if (!nothing_is_lost) {
      log::warning(
          "the job has stopped without saving; to save, a command catches SIGUSR1 and "
          "ends with status 75");
    }
    const int status =
        nothing_is_lost ? kExitStopped : 128 + (last_signal != 0 ? +last_signal : SIGUSR1);
    // The job is not requeued after SIGTERM. SLURM sends that signal to cancel a job, and requeues
    // a pre-empted job itself.
    const std::optional<std::string> job = slurm_job();
    if (!options_.requeue || !job || (last_signal != 0 && last_signal != SIGUSR1)) return status;
    if (history_.count_stop(has_saved_) == kMostUnsavedStops) {
      log::error(fmt::format("the job has saved nothing in {} turns, so it is not requeued again",
                             kMostUnsavedStops));
      return ended(kExitFailure);
    }
    log::info(fmt::format("requeuing job {}", *job));
    Process request({"scontrol", "requeue", *job});
    while (!request.status() && request.age() < Seconds(60)) std::this_thread::sleep_for(kTick);
    if (request.status() != 0 && last_signal != SIGTERM)
      log::warning("scontrol did not requeue the job; submit it again to go on");
    return status;
  }

  const Options& options_;
  JobHistory history_;
  JobHosts hosts_;
  int attempts_ = 0;
  int restarts_ = 0;
  /// The launches in a row that have not brought the run further.
  int futile_launches_ = 0;
  bool has_ever_saved_ = false;
  bool hosts_changed_ = false;
  /// Whether any launch has run a Trainer with a run folder.
  bool has_trained_ = false;
  // These five describe the last launch.
  bool has_started_training_ = false;
  bool has_lost_rank_ = false;
  bool made_progress_ = false;
  bool has_saved_ = false;
  bool has_failed_ = false;
  Seconds pause_{};
};

}  // namespace

int supervise(const Options& options) {
  catch_signals();
  return Supervisor(options).run();
}

}  // namespace halay::supervisor
