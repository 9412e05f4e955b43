#pragma once

#include "launcher/cli/command.h"

namespace halay::cli {

/// Returns the shell's completions for the last of `words`, which may be empty. The words follow
/// the program's name. Where nothing is offered, the shell offers files.
std::vector<std::string> completions(const std::vector<Command>& commands,
                                     std::vector<std::string> words);

}  // namespace halay::cli
