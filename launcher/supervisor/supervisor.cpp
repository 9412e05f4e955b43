#include "launcher/supervisor/supervisor.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <regex>
#include <thread>
#include <utility>

#include "core/base/environment.h"
#include "core/base/interrupts.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/exit_status.h"
#include "launcher/supervisor/host_pool.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kTick{0.02};
/// A request that comes while the launcher is starting is lost, so it is repeated.
constexpr Seconds kRequestInterval{1};
/// mpirun waits for ever for a host that has lost its link, also after the job has failed.
constexpr Seconds kExitLimit{5};
/// The batch scripts have SLURM warn 300 s before the time limit, after which no job can requeue.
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
    // Under nohup a hang-up is to be ignored, and in a script's background job Ctrl-C.
    if (number == SIGUSR1 || number == SIGTERM || before.sa_handler != SIG_IGN)
      sigaction(number, &action, nullptr);
  }
}

/// One run of the launcher.
class Attempt {
 public:
  Attempt(const Words& line, bool across_hosts)
      : launcher_(line, across_hosts ? Process::Capture::kErrors : Process::Capture::kNothing) {}

  /// Gives the status once it has ended.
  std::optional<int> poll(bool should_stop) {
    const std::optional<int> status = launcher_.status();
    relay_errors();
    if (status) return status;
    if (should_stop && (!requested_ || requested_->elapsed() > kRequestInterval)) {
      launcher_.signal(SIGUSR1);
      requested_.emplace();
    }
    if (failed_ && failed_->elapsed() > kExitLimit) launcher_.kill();
    return std::nullopt;
  }

  /// Ends it without a save.
  void cancel() {
    if (failed_) return;
    launcher_.signal(SIGTERM);
    failed_.emplace();
  }

  /// Whether it ended in answer to a request: after a save, or before it could catch the signal.
  bool was_stopped(int status) const {
    return status == kExitStopped || (requested_ && status == 128 + SIGUSR1);
  }

 private:
  void relay_errors() {
    // A rank logs an error only as the last thing it does.
    static const std::regex error_line(R"(\[\d\d:\d\d:\d\d\] error: )");
    constexpr std::size_t kOverlap = 32;
    for (std::string text; !(text = launcher_.take_output()).empty();) {
      std::cerr << text;
      recent_ = recent_.substr(recent_.size() - std::min(recent_.size(), kOverlap)) + text;
      if (!failed_ && std::regex_search(recent_, error_line)) failed_.emplace();
    }
  }

  Process launcher_;
  std::string recent_;
  std::optional<Stopwatch> requested_;
  std::optional<Stopwatch> failed_;
};

class Supervisor {
 public:
  explicit Supervisor(const Options& options)
      : options_(options), hosts_(options.hosts), ranks_(options.ranks) {
    if (options.min_ranks > 0) pool_.emplace(options);
  }

  int run() {
    for (int restarts = 0;;) {
      if (pool_) wait_for_hosts();
      if (last_signal != 0) return stopped();
      const int status = launch();
      if (status == kExitDone || status == kExitBadInput) return status;
      if (status == kExitStopped && (last_signal != 0 || !hosts_changed_)) return stopped();
      if (status == kExitStopped) continue;
      if (last_signal == SIGUSR1 && options_.requeue) return stopped();
      if (last_signal != 0 || restarts++ == options_.max_restarts) return kExitFailure;
      log::warning(
          fmt::format("the job has failed; restart {} of {}", restarts, options_.max_restarts));
      if (pool_) pool_->doubt_all();
    }
  }

 private:
  int launch() {
    hosts_changed_ = false;
    const bool across_hosts = hosts_.size() > 1 || (!options_.through_srun &&
                                                    environment_integer("SLURM_JOB_NUM_NODES") > 1);
    Attempt attempt(prepare_launch(options_, hosts_, ranks_, ++attempts_), across_hosts);
    Stopwatch since_signal;
    std::optional<int> status;
    while (!(status = attempt.poll(last_signal != 0 || hosts_changed_))) {
      if (pool_ && !hosts_changed_) watch_hosts();
      if (last_signal == 0) since_signal.restart();
      if (interrupted_again || (options_.requeue && since_signal.elapsed() > kRequeueLimit))
        attempt.cancel();
      std::this_thread::sleep_for(kTick);
    }
    if (attempt.was_stopped(*status)) return kExitStopped;
    // A shell's answers when it cannot start the command, which no restart would mend.
    if (status == 126 || status == 127)
      throw InputError(fmt::format("cannot start {} on the job's hosts", options_.command[0]));
    return *status;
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
      // Rank 0 stays where it was, since the run folder may be nowhere else.
      std::stable_partition(hosts_.begin(), hosts_.end(),
                            [&](const Host& host) { return host.name == root_host; });
      ranks_ = ranks_on(hosts_);
      if (!pool_->settled()) continue;
      if (ranks_ >= needed && !root_host.empty() && hosts_.front().name != root_host) {
        log::warning(fmt::format("rank 0 moves from {} to {}, which must see the same run folder",
                                 root_host, hosts_.front().name));
      }
      if (ranks_ >= needed)
        return log::info(
            fmt::format("starting {} on {}", counted(ranks_, "rank"), host_list(hosts_)));
      const std::string shortage = fmt::format("the hosts have {}, but the job needs {}",
                                               counted(slots_of(hosts_), "slot"), needed);
      if (waiting.elapsed() > options_.start_timeout) throw Error(shortage);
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
      log::info(fmt::format("the hosts are now {}; saving, to go on with them", host_list(usable)));
  }

  int stopped() const {
    // SIGTERM is how SLURM cancels a job, and one that it pre-empts it requeues itself.
    const std::optional<std::string> job = environment_text("SLURM_JOB_ID");
    if (!options_.requeue || !job || (last_signal != 0 && last_signal != SIGUSR1))
      return kExitStopped;
    log::info(fmt::format("requeuing job {}", *job));
    Process request({"scontrol", "requeue", *job});
    while (!request.status() && request.age() < Seconds(60)) std::this_thread::sleep_for(kTick);
    if (request.status() != 0 && last_signal != SIGTERM)
      log::warning("scontrol did not requeue the job; submit it again to go on");
    return kExitStopped;
  }

  const Options& options_;
  std::optional<HostPool> pool_;
  Hosts hosts_;
  int ranks_;
  int attempts_ = 0;
  bool hosts_changed_ = false;
};

}  // namespace

int supervise(const Options& options) {
  catch_signals();
  return Supervisor(options).run();
}

}  // namespace halay::supervisor
