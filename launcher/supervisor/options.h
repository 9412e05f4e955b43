#pragma once

#include "launcher/supervisor/hosts.h"
#include "launcher/supervisor/process.h"

namespace halay::supervisor {

struct Options {
  Words command;
  /// The number of ranks, or 0 for one rank in each slot.
  int ranks = 0;
  /// If this is empty, the job runs on this host, or on the hosts of the SLURM allocation.
  Hosts hosts;
  bool through_srun = false;
  Words launcher_arguments;
  /// The variables to pass to the ranks besides the usual ones, each as NAME or NAME=value.
  Words exported_variables;
  /// The variables to set for the launcher, which the ranks inherit as usual.
  std::vector<std::pair<std::string, std::string>> environment;
  std::string log_folder;
  /// Whether `import horovod` gets halay's package, and the ranks inherit all variables.
  bool as_horovod = false;
  bool logs_launches = false;

  int max_restarts = 0;
  /// Whether a trainer that has lost a rank is restarted without counting towards `max_restarts`.
  bool restarts_after_losses = true;
  /// If this is above 0, the job is elastic: it runs on the hosts that are available, with between
  /// `min_ranks` and `max_ranks` ranks.
  int min_ranks = 0;
  int max_ranks = 0;
  std::string discovery_script;
  /// The slots of a discovered host that is listed without a count.
  int default_slots = 1;
  /// The longest wait for enough hosts.
  Seconds host_timeout{600};
  /// The longest wait for a launch to start its ranks.
  Seconds start_timeout{600};
  /// Whether a job that was stopped puts itself back in SLURM's queue.
  bool requeue = false;
};

}  // namespace halay::supervisor
