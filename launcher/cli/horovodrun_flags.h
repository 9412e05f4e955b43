#pragma once

#include "launcher/settings/flags.h"
#include "launcher/supervisor/options.h"

// The flags of Horovod's launcher, which `halay run` takes beside its own.
namespace halay::cli {

FlagGroup horovodrun_flags();
/// Returns the flags that are accepted, but have no meaning for halay.
FlagGroup idle_horovodrun_flags();

/// Returns the name by which the parser knows a flag, such as "--np" for "-np" or "--num-proc".
std::string usual_spelling(const std::string& flag);
bool takes_two_values(const Flag& flag);

/// Returns what --version or --check-build prints, and otherwise "".
std::string horovodrun_answer(const Flags& flags);

/// Applies these flags and their --config-file, and logs those that have no effect. Throws
/// InputError.
void apply_horovodrun_flags(Flags flags, supervisor::Options& options);

}  // namespace halay::cli
