#include "core/backends/cpu/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <string>

namespace halay::cpu {
namespace {

// One cpu_set_t holds only 1024 hardware threads.
class AffinityMask {
 public:
  static constexpr int kCapacity = 8 * CPU_SETSIZE;

  void read() { sched_getaffinity(0, bytes(), sets_.data()); }
  void widen() {
    for (int cpu = 0; cpu < kCapacity; ++cpu) CPU_SET_S(cpu, bytes(), sets_.data());
    sched_setaffinity(0, bytes(), sets_.data());
  }
  bool contains(int cpu) const { return CPU_ISSET_S(cpu, bytes(), sets_.data()) != 0; }

 private:
  std::size_t bytes() const { return sets_.size() * sizeof(cpu_set_t); }

  std::vector<cpu_set_t> sets_ = std::vector<cpu_set_t>(kCapacity / CPU_SETSIZE);
};

int core_of(int cpu) {
  std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                         "/topology/thread_siblings_list");
  int first = 0;
  return siblings >> first ? first : cpu;
}

std::ptrdiff_t ranks_on(const std::vector<Cores>& host, int core) {
  return std::count_if(host.begin(), host.end(),
                       [&](const Cores& cores) { return cores.contains(core); });
}

}  // namespace

Cores bound_cores() {
  AffinityMask mask;
  mask.read();
  Cores cores;
  for (int cpu = 0; cpu < AffinityMask::kCapacity; ++cpu) {
    if (mask.contains(cpu)) cores.insert(core_of(cpu));
  }
  return cores;
}

Cores permitted_cores() {
  // The kernel cuts a request for all cores down to the cpuset. A spare thread does the asking,
  // so the rank's own binding stays.
  const auto ask = [] {
    AffinityMask().widen();
    return bound_cores();
  };
  return std::async(std::launch::async, ask).get();
}

std::optional<double> core_quota() {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

int fair_threads(const std::vector<Cores>& host, int local_rank, std::optional<double> quota) {
  double share = 0;
  for (const int core : host.at(local_rank)) share += 1 / static_cast<double>(ranks_on(host, core));
  if (quota) share = std::min(share, *quota / static_cast<double>(host.size()));
  constexpr double kRoundingSlack = 1e-6;
  return std::max(1, static_cast<int>(share + kRoundingSlack));
}

int idle_cores(const std::vector<Cores>& host, const Cores& permitted) {
  return static_cast<int>(std::count_if(permitted.begin(), permitted.end(),
                                        [&](int core) { return ranks_on(host, core) == 0; }));
}

}  // namespace halay::cpu
