#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/base/control_groups.h"

namespace halay {

/// Physical cores, each named by its lowest hardware thread. A second thread on a core adds no
/// multiply-add units, so it does not count.
using Cores = std::set<int>;

/// The cores that this process was given. If OpenMP has bound its first thread to one of its
/// places, those of all the places.
Cores given_cores();

/// The cores that this process could be bound to: its cpuset, as a container or SLURM limits it.
Cores permitted_cores();

/// Part `part` of `parts`, in the order of sockets and caches, so that its cores are neighbours.
Cores compact_part(const Cores& cores, int part, int parts);

/// Binds all threads to these of the given cores, and prefers their memory for later pages.
void bind_process(const Cores& cores);

/// Whether a variable such as OMP_PROC_BIND makes OpenMP bind threads. It counts from the same
/// first place in every process, so ranks that share cores would all meet there.
bool openmp_binds();

/// If `openmp_binds`, runs this program again on the given cores and without those variables,
/// which OpenMP reads only as a process starts.
void restart_without_openmp_binding();

/// The threads that rank `local_rank` should run, given the cores of each rank on its host: a core
/// counts in equal parts for the ranks that may use it. At least 1.
int fair_threads(const std::vector<Cores>& host, int local_rank, std::optional<double> quota);

/// How many of `permitted` no rank on the host may use.
int idle_cores(const std::vector<Cores>& host, const Cores& permitted);

/// "0-3,8".
std::string cores_text(const Cores& cores);

/// The processor's model, by which to tell hosts that may round differently.
std::string processor_name();

}  // namespace halay
