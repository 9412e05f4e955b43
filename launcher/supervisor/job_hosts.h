#pragma once

#include <functional>
#include <optional>

#include "launcher/supervisor/host_pool.h"

namespace halay::supervisor {

/// Chooses the hosts and the rank count of each launch.
class JobHosts {
 public:
  /// A wait for hosts ends early once `is_stopping` returns true.
  JobHosts(const Options& options, std::function<bool()> is_stopping);

  /// Call this before each launch. An elastic job waits for enough hosts, and throws Error if they
  /// do not come. Any other job keeps its hosts, except that a trainer, which resumes on any rank
  /// count, leaves out those that no longer answer.
  void choose(bool has_failed, bool is_trainer);

  /// Keeps a job that is not elastic from going on without rank 0's host.
  void require_root_host() { needs_root_host_ = true; }

  /// Returns whether the running launch should save, and make way for one on other hosts.
  bool have_changed();

  /// This is empty if the launcher chooses the hosts, and `ranks` is then 0 for one in each slot.
  const Hosts& hosts() const { return hosts_; }
  int ranks() const { return ranks_; }

 private:
  int ranks_on(const Hosts& hosts) const;
  void wait_for_enough();
  void choose_remaining();
  void start_on(Hosts hosts);

  const Options& options_;
  std::function<bool()> is_stopping_;
  /// A job that is not elastic has a pool only while one of its hosts is missing.
  std::optional<HostPool> pool_;
  /// The hosts that such a job has begun with.
  Hosts all_hosts_;
  Hosts hosts_;
  int ranks_;
  /// The host of the last launch's rank 0, if that is known.
  std::string root_host_;
  bool needs_root_host_ = false;
};

}  // namespace halay::supervisor
