#pragma once

#include <optional>
#include <set>
#include <vector>

namespace halay::cpu {

/// Physical cores, each named by its lowest hardware thread. A second thread on a core adds no
/// multiply-add units, so it does not count.
using Cores = std::set<int>;

/// The cores in this thread's affinity mask.
Cores bound_cores();

/// The cores that this process could be bound to: its cpuset, as a container or SLURM limits it.
Cores permitted_cores();

/// How many cores' worth of time the control group allows, if it sets a limit.
std::optional<double> core_quota();

/// The threads that rank `local_rank` should run, given the cores of each rank on its host: a core
/// counts in equal parts for the ranks that may use it. At least 1.
int fair_threads(const std::vector<Cores>& host, int local_rank, std::optional<double> quota);

/// How many of `permitted` no rank on the host may use.
int idle_cores(const std::vector<Cores>& host, const Cores& permitted);

}  // namespace halay::cpu
