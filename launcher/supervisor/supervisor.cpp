#include "launcher/supervisor/supervisor.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "core/base/exit_status.h"
#include "core/base/interrupts.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/attempt.h"
#include "launcher/supervisor/host_pool.h"
#include "launcher/supervisor/rank_variables.h"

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
      : options_(options),
        history_(options),
        hosts_(options.hosts),
        ranks_(options.ranks),
        max_ranks_(options.max_ranks) {
    prepare_environment(options);
    if (options.min_ranks > 0) pool_.emplace(options, options.hosts);
  }

  int run() {
    while (true) {
      if (options_.min_ranks > 0) wait_for_hosts();
      if (last_signal != 0) return stopped(!has_failed_);
      const Ending ending = launch();
      if (ending == Ending::kDone) return ended(kExitDone);
      if (ending == Ending::kBadInput) return ended(kExitBadInput);
      if (ending == Ending::kCommandNotFound)
        throw InputError(fmt::format("cannot start {} on the job's hosts", options_.command[0]));
      if (ending != Ending::kFailed && (last_signal != 0 || !hosts_changed_))
        return stopped(ending == Ending::kStopped);
      if (ending != Ending::kFailed) {
        if (options_.min_ranks == 0) choose_remaining_hosts();
        continue;
      }
      if (last_signal == SIGUSR1 && options_.requeue) return stopped(false);
      // After SIGTERM, SLURM may still requeue the job.
      if (last_signal != 0) return kExitFailure;
      const std::optional<std::string> restart = count_restart();
      if (!restart) return ended(kExitFailure);
      pause_before(*restart);
      if (pool_) pool_->recheck_all();
      if (options_.min_ranks == 0 && has_trained_) choose_remaining_hosts();
    }
  }

 private:
  using Ending = Attempt::Ending;

  Ending launch() {
    hosts_changed_ = false;
    const bool will_restart = options_.restarts_after_losses || restarts_ < options_.max_restarts;
    setenv(supervision::kWillRestartVariable, will_restart ? "1" : "", 1);
    Attempt attempt(prepare_launch(options_, hosts_, ranks_, ++attempts_), options_, history_);
    Stopwatch since_signal;
    std::optional<Ending> ending;
    while (!(ending = attempt.poll(last_signal != 0 || hosts_changed_))) {
      if (pool_ && !hosts_changed_) watch_hosts();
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

  int ranks_on(const Hosts& hosts) const {
    return max_ranks_ > 0 ? std::min(slots_of(hosts), max_ranks_) : slots_of(hosts);
  }

  /// A trainer resumes on any rank count, so even a job that is not elastic leaves out a lost host.
  /// It keeps a pool only while one is missing.
  void choose_remaining_hosts() {
    if (!pool_) {
      all_hosts_ = runs_on_slurm_hosts(options_) ? slurm_hosts() : options_.hosts;
      if (all_hosts_.size() < 2) return;
      max_ranks_ = options_.ranks;
      pool_.emplace(options_, all_hosts_).recheck_all();
    }
    for (pool_->poll(); !pool_->settled() && last_signal == 0; pool_->poll())
      std::this_thread::sleep_for(kTick);
    const Hosts usable = pool_->usable();
    if (!usable.empty() && usable != all_hosts_) return start_on(usable);
    pool_.reset();
    hosts_ = options_.hosts;
    ranks_ = options_.ranks;
  }

  void start_on(Hosts hosts) {
    // Rank 0 stays on its host if it can, since the run folder may exist only there.
    const std::string root_host =
        attempts_ == 0 ? "" : (hosts_.empty() ? all_hosts_ : hosts_)[0].name;
    std::stable_partition(hosts.begin(), hosts.end(),
                          [&](const Host& host) { return host.name == root_host; });
    if (!root_host.empty() && hosts.front().name != root_host)
      log::info(fmt::format("rank 0 moves from {} to {}", root_host, hosts.front().name));
    hosts_ = std::move(hosts);
    ranks_ = ranks_on(hosts_);
    log::info(fmt::format("starting {} on {}", counted(ranks_, "rank"), host_list(hosts_)));
  }

  void wait_for_hosts() {
    const int needed =
        attempts_ == 0 ? std::max(options_.ranks, options_.min_ranks) : options_.min_ranks;
    bool told = false;
    for (const Stopwatch waiting; last_signal == 0; std::this_thread::sleep_for(kTick)) {
      pool_->poll();
      if (!pool_->settled()) continue;
      const Hosts usable = pool_->usable();
      if (ranks_on(usable) >= needed) return start_on(usable);
      const std::string shortage = fmt::format("the hosts have {}, but the job needs {}",
                                               counted(slots_of(usable), "slot"), needed);
      if (waiting.elapsed() > options_.host_timeout) throw Error(shortage);
      if (!std::exchange(told, true)) log::warning(shortage + "; waiting for more");
    }
  }

  void watch_hosts() {
    pool_->poll();
    const Hosts usable = pool_->usable();
    const bool withdrawn = std::any_of(hosts_.begin(), hosts_.end(), [&](const Host& used) {
      return std::none_of(usable.begin(), usable.end(), [&](const Host& host) {
        return host.name == used.name && host.slots >= used.slots;
      });
    });
    hosts_changed_ = withdrawn || ranks_on(usable) > ranks_;
    if (hosts_changed_)
      log::info(
          fmt::format("the hosts are now {}; saving, then restarting on them", host_list(usable)));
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
  std::optional<HostPool> pool_;
  /// The hosts that a job which is not elastic has begun with, once it has lost a rank.
  Hosts all_hosts_;
  Hosts hosts_;
  int ranks_;
  int max_ranks_;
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
