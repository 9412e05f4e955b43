#pragma once

#include "launcher/supervisor/launch.h"

namespace halay::supervisor {

/// Selects how the supervisor's standard input reaches rank 0. A launcher that forwards the input
/// reads all of it at once, which would steal it from a shell loop that starts one job for each
/// line.
enum class Input : std::uint8_t {
  /// The launcher forwards the input.
  kForwarded,
  /// Rank 0 opens the supervisor's pipe itself, and so consumes only what it reads.
  kSharedPipe,
  kNone
};

/// Returns the shell script that each rank runs. The script reports that the rank has started, runs
/// the command, and reports its end. The shell hides a trainer's failure from the launcher, which
/// would end the survivors: it exits with 0 in recovery mode, and otherwise lives on.
std::string rank_script(const Options& options, Input input, int attempt, const Launch& launch);

}  // namespace halay::supervisor
