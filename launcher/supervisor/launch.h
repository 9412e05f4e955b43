#pragma once

#include "launcher/supervisor/options.h"

namespace halay::supervisor {

struct Launch {
  Words line;
  /// What starts the ranks' events on the launcher's standard error. Empty if the user sends that
  /// elsewhere.
  std::string mark;
  Process::Input input;
};

/// Throws InputError for a launcher or a surrounding that no launch could work with. Sets what all
/// launches need in this process's environment.
void prepare_environment(const Options& options);

/// The mpirun or srun line that starts `ranks` on `hosts`. Sets this process's environment for it.
Launch prepare_launch(const Options& options, const Hosts& hosts, int ranks, int attempt);

/// A line that ends with 0 if a rank can be started on `host`.
Words probe_of(const Options& options, const std::string& host);

/// The first line of `mpirun --version`, or empty if there is none.
std::string mpirun_version();

std::string random_name();

}  // namespace halay::supervisor
