#pragma once

#include "launcher/cli/command.h"

namespace halay::cli {

/// For a shell: what the last of `words` may become. They follow the program's name, and the last
/// may be empty. Where nothing is offered, the shell offers files.
std::vector<std::string> completions(const std::vector<Command>& commands,
                                     std::vector<std::string> words);

}  // namespace halay::cli
