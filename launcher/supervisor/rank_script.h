#pragma once

#include "launcher/supervisor/options.h"

namespace halay::supervisor {

/// How the supervisor's standard input reaches rank 0. A launcher reads all of it at once, which
/// would take it from a shell loop that only starts jobs.
enum class Input : std::uint8_t {
  /// The launcher forwards it.
  kForwarded,
  /// Rank 0 opens the supervisor's pipe itself, and so takes only what it reads.
  kSharedPipe,
  kNone
};

/// The shell text that each rank runs. It sets `variables`, reports the start, and becomes the
/// command.
std::string rank_script(const Options& options, const Words& variables, Input input, int attempt);

}  // namespace halay::supervisor
