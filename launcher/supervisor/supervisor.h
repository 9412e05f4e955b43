#pragma once

#include "launcher/supervisor/options.h"

namespace halay::supervisor {

/// Runs the job to its end, restarts it as far as `options` allow, and returns its exit status.
/// SIGUSR1, SIGTERM, SIGINT and SIGHUP ask the job to save and stop.
int supervise(const Options& options);

}  // namespace halay::supervisor
