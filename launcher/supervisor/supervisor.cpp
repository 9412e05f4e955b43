#include "launcher/supervisor/supervisor.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <utility>

#include "core/base/exit_status.h"
#include "core/base/interrupts.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/attempt.h"
#include "launcher/supervisor/host_pool.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kTick{0.02};
constexpr Seconds kLongestPause{60};
constexpr int kMostUnsavedStops = 3;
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
      : options_(options), history_(options), hosts_(options.hosts), ranks_(options.ranks) {
    prepare_environment(options);
    if (options.min_ranks > 0) pool_.emplace(options);
  }

  int run() {
    for (int restarts = 0;;) {
      if (pool_) wait_for_hosts();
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
      if (restarts++ == options_.max_restarts) return ended(kExitFailure);
      pause_before_restart(restarts);
      if (pool_) pool_->recheck_all();
    }
  }

 private:
  using Ending = Attempt::Ending;

  Ending launch() {
    hosts_changed_ = false;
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
    has_failed_ = ending == Ending::kFailed;
    return *ending;
  }

  /// The pause doubles while launches make no progress, which gives a host time to reboot.
  void pause_before_restart(int restart) {
    if (made_progress_) pause_ = {};
    log::warning(fmt::format("the job has failed; restart {} of {}{}", restart,
                             options_.max_restarts,
                             pause_ > Seconds() ? fmt::format(" in {:g} s", pause_.count()) : ""));
    for (const Stopwatch waiting; waiting.elapsed() < pause_ && last_signal == 0;)
      std::this_thread::sleep_for(kTick);
    pause_ = std::clamp(2 * pause_, Seconds(1), kLongestPause);
  }

  int ranks_on(const Hosts& hosts) const {
    return options_.max_ranks > 0 ? std::min(slots_of(hosts), options_.max_ranks) : slots_of(hosts);
  }

  void wait_for_hosts() {
    const int needed =
        attempts_ == 0 ? std::max(options_.ranks, options_.min_ranks) : options_.min_ranks;
    const std::string root_host = attempts_ == 0 ? "" : hosts_.front().name;
    bool told = false;
    for (const Stopwatch waiting; last_signal == 0; std::this_thread::sleep_for(kTick)) {
      pool_->poll();
      hosts_ = pool_->usable();
      // Rank 0 stays on its host if it can, since the run folder may exist only there.
      std::stable_partition(hosts_.begin(), hosts_.end(),
                            [&](const Host& host) { return host.name == root_host; });
      ranks_ = ranks_on(hosts_);
      if (!pool_->settled()) continue;
      if (ranks_ >= needed && !root_host.empty() && hosts_.front().name != root_host)
        log::info(fmt::format("rank 0 moves from {} to {}", root_host, hosts_.front().name));
      if (ranks_ >= needed)
        return log::info(
            fmt::format("starting {} on {}", counted(ranks_, "rank"), host_list(hosts_)));
      const std::string shortage = fmt::format("the hosts have {}, but the job needs {}",
                                               counted(slots_of(hosts_), "slot"), needed);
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
  Hosts hosts_;
  int ranks_;
  int attempts_ = 0;
  bool hosts_changed_ = false;
  // These three describe the last launch.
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
