#pragma once

#include "launcher/supervisor/hosts.h"
#include "launcher/supervisor/process.h"

namespace halay::supervisor {

struct Options {
  Words command;
  /// With 0: one for each slot.
  int ranks = 0;
  /// Empty for this host, or for those of a SLURM allocation.
  Hosts hosts;
  bool through_srun = false;
  Words launcher_arguments;
  /// Beside the usual ones.
  Words exported_variables;
  std::string log_folder;

  int max_restarts = 0;
  /// Above 0, the job runs on whichever hosts there are, from so many ranks to `max_ranks`.
  int min_ranks = 0;
  int max_ranks = 0;
  std::string discovery_script;
  /// The longest wait for enough hosts.
  Seconds start_timeout{600};
  /// Whether a job that was stopped puts itself back in SLURM's queue.
  bool requeue = false;
};

/// The mpirun or srun line that starts `ranks` on `hosts`, and sets this process's environment for
/// it.
Words prepare_launch(const Options& options, const Hosts& hosts, int ranks, int attempt);

/// A line that ends with 0 if a rank can be started on `host`.
Words probe_of(const Options& options, const std::string& host);

}  // namespace halay::supervisor
