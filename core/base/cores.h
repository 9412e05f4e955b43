#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/base/control_groups.h"

namespace halay {

/// A set of physical cores, each identified by its lowest hardware thread. Further hardware threads
/// do not count, since they add no multiply-add units.
using Cores = std::set<int>;

/// Returns the cores that this process was started on. If OpenMP has already bound the main thread
/// to one place, it returns the cores of all OpenMP places.
Cores given_cores();

/// Returns the cores that this process could be bound to: its cpuset, as a container or SLURM
/// limits it.
Cores permitted_cores();

/// Cuts `cores` into `parts` parts and returns number `part`. It cuts in the order of sockets and
/// caches, so the cores of a part are neighbours.
Cores compact_part(const Cores& cores, int part, int parts);

/// Binds all threads to `cores`, which must be among `given_cores`, and prefers their NUMA node for
/// new pages.
void bind_process(const Cores& cores);

/// Returns whether a variable such as OMP_PROC_BIND makes OpenMP bind threads. OpenMP starts at the
/// same first place in every process, so ranks that share cores would all run there.
bool openmp_binds();

/// If `openmp_binds`, re-executes this program on its original cores without those variables.
/// OpenMP reads them only when a process starts.
void restart_without_openmp_binding();

/// Returns how many threads rank `local_rank` should run, which is at least 1. `host` holds the
/// cores of each rank on this host, and each core is divided equally among the ranks that may use
/// it. `quota` is the CPU quota of all those ranks together, in cores.
int fair_threads(const std::vector<Cores>& host, int local_rank, std::optional<double> quota);

/// Returns how many of the `permitted` cores no rank on the host may use.
int idle_cores(const std::vector<Cores>& host, const Cores& permitted);

/// Formats the cores as "0-3,8".
std::string cores_text(const Cores& cores);

/// Returns the processor's model name, which tells apart hosts that may round differently.
std::string processor_name();

}  // namespace halay
