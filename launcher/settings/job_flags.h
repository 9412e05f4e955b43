#pragma once

#include "core/train/timeline.h"
#include "halay/context.h"
#include "launcher/settings/flags.h"

// What all commands share.
namespace halay {

/// The flags of device and communication.
FlagGroup job_flags();
JobOptions job_options(const Flags& flags);

Flag algorithm_flag();
Flag timeout_flag();

Flag compression_flag();
Compression compression_in(const Flags& flags);

Flag timeline_flag();
/// Null without the flag. Collective.
std::unique_ptr<Timeline> open_timeline(const Flags& flags, Communicator& world);

/// Rank 0 prints a line on standard output.
void print_result(const Communicator& world, const std::string& line);
void print_result(const std::string& line);

}  // namespace halay
