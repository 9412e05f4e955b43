#include "launcher/supervisor/job_hosts.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/rank_variables.h"

namespace halay::supervisor {
namespace {

constexpr Seconds kTick{0.02};

}  // namespace

JobHosts::JobHosts(const Options& options, std::function<bool()> is_stopping)
    : options_(options),
      is_stopping_(std::move(is_stopping)),
      hosts_(options.hosts),
      ranks_(options.ranks) {
  if (options.min_ranks > 0) pool_.emplace(options, options.hosts);
}

void JobHosts::choose(bool has_failed, bool is_trainer) {
  if (has_failed && pool_) pool_->recheck_all();
  if (options_.min_ranks > 0) return wait_for_enough();
  if (is_trainer) choose_remaining();
}

int JobHosts::ranks_on(const Hosts& hosts) const {
  const int most = options_.min_ranks > 0 ? options_.max_ranks : options_.ranks;
  return most > 0 ? std::min(slots_of(hosts), most) : slots_of(hosts);
}

void JobHosts::wait_for_enough() {
  const int needed =
      root_host_.empty() ? std::max(options_.ranks, options_.min_ranks) : options_.min_ranks;
  bool told = false;
  for (const Stopwatch waiting; !is_stopping_(); std::this_thread::sleep_for(kTick)) {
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

void JobHosts::choose_remaining() {
  if (!pool_) {
    all_hosts_ = runs_on_slurm_hosts(options_) ? slurm_hosts() : options_.hosts;
    if (all_hosts_.size() < 2) return;
    root_host_ = all_hosts_.front().name;
    pool_.emplace(options_, all_hosts_).recheck_all();
  }
  for (pool_->poll(); !pool_->settled() && !is_stopping_(); pool_->poll())
    std::this_thread::sleep_for(kTick);
  const Hosts usable = pool_->usable();
  const bool has_root = std::ranges::count(usable, root_host_, &Host::name) > 0;
  if (!usable.empty() && usable != all_hosts_ && (has_root || !needs_root_host_))
    return start_on(usable);
  pool_.reset();
  hosts_ = options_.hosts;
  ranks_ = options_.ranks;
}

void JobHosts::start_on(Hosts hosts) {
  // Rank 0 stays on its host if it can, since the run folder may exist only there.
  std::stable_partition(hosts.begin(), hosts.end(),
                        [&](const Host& host) { return host.name == root_host_; });
  if (!root_host_.empty() && hosts.front().name != root_host_)
    log::info(fmt::format("rank 0 moves from {} to {}", root_host_, hosts.front().name));
  root_host_ = hosts.front().name;
  hosts_ = std::move(hosts);
  ranks_ = ranks_on(hosts_);
  log::info(fmt::format("starting {} on {}", counted(ranks_, "rank"), host_list(hosts_)));
}

bool JobHosts::have_changed() {
  if (!pool_) return false;
  pool_->poll();
  const Hosts usable = pool_->usable();
  const bool withdrawn = std::any_of(hosts_.begin(), hosts_.end(), [&](const Host& used) {
    return std::none_of(usable.begin(), usable.end(), [&](const Host& host) {
      return host.name == used.name && host.slots >= used.slots;
    });
  });
  if (!withdrawn && ranks_on(usable) <= ranks_) return false;
  log::info(
      fmt::format("the hosts are now {}; saving, then restarting on them", host_list(usable)));
  return true;
}

}  // namespace halay::supervisor
