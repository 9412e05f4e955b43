#pragma once

#include "launcher/supervisor/options.h"

namespace halay::supervisor {

struct Launch {
  Words line;
  /// The marker that precedes each of the ranks' events on the launcher's standard error. It is
  /// empty if the user redirects the ranks' standard error.
  std::string mark;
  Process::Input input;
  /// Whether mpirun runs in its recovery mode. It then lets the job go on when a rank or a host's
  /// daemon dies, says nothing of that, and exits with 0 whatever has happened.
  bool recovers = false;
  /// In that mode, a job on other hosts counts as lost once no rank has reported for this long.
  std::optional<Seconds> longest_silence;
};

/// Sets the variables that all launches need in this process's environment. Throws InputError if no
/// launch could work, as with the wrong mpirun or a full temporary folder.
void prepare_environment(const Options& options);

/// Returns the mpirun or srun command that starts `ranks` on `hosts`, and sets its variables in
/// this process's environment.
Launch prepare_launch(const Options& options, const Hosts& hosts, int ranks, int attempt);

/// Returns a command that exits with 0 if a rank can be started on `host`.
Words probe_of(const Options& options, const std::string& host);

/// Returns the first line of `mpirun --version`, or "" if mpirun cannot be run.
std::string mpirun_version();

std::string random_name();

}  // namespace halay::supervisor
