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
  /// Beside the usual ones: each a name, or a name, = and a value.
  Words exported_variables;
  std::string log_folder;

  int max_restarts = 0;
  /// Above 0, the job runs on whichever hosts there are, from so many ranks to `max_ranks`.
  int min_ranks = 0;
  int max_ranks = 0;
  std::string discovery_script;
  /// The longest wait for enough hosts, and for a launch to start its ranks.
  Seconds start_timeout{600};
  /// Whether a job that was stopped puts itself back in SLURM's queue.
  bool requeue = false;
};

}  // namespace halay::supervisor
