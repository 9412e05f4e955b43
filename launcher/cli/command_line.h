#pragma once

#include "launcher/cli/command.h"

namespace halay::cli {

/// What the arguments ask for: a command with its flags, or else a text to print.
struct Invocation {
  const Command* command = nullptr;
  Flags flags;
  std::string text;
};

/// `arguments` come without the program's name.
/// Throws InputError.
Invocation parse_command_line(const std::vector<Command>& commands,
                              std::vector<std::string> arguments);

}  // namespace halay::cli
