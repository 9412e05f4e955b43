#pragma once

#include "launcher/cli/flags.h"
#include "launcher/context.h"
#include "models/catalog.h"

// What all commands share.
namespace halay::cli {

/// The flags of device and communication.
FlagGroup job_flags();
JobOptions job_options(const Flags& flags);

Flag model_flag(const std::string& help);
/// Throws InputError for an unknown name.
const models::BuiltIn& find_model(const std::string& name);

/// Rank 0 prints a line on standard output.
void print_result(const Communicator& world, const std::string& line);

}  // namespace halay::cli
