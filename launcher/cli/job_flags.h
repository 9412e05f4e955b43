#pragma once

#include "launcher/cli/flags.h"
#include "launcher/context.h"

// What all commands share.
namespace halay::cli {

/// The flags of device and communication.
FlagGroup job_flags();
JobOptions job_options(const Flags& flags);

/// Rank 0 prints a line on standard output.
void print_result(const Communicator& world, const std::string& line);

}  // namespace halay::cli
