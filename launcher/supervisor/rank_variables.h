#pragma once

#include <initializer_list>
#include <string_view>

#include "launcher/supervisor/options.h"

namespace halay::supervisor {

bool starts_with_any(const std::string& text, std::initializer_list<std::string_view> starts);

/// Returns whether one of the launcher's arguments begins with one of `starts`.
bool has_argument(const Options& options, std::initializer_list<std::string_view> starts);
bool has_variable(std::initializer_list<const char*> names);

/// Returns whether the launcher has hosts from a scheduler or from the user's own arguments.
bool launcher_chooses_hosts(const Options& options);

/// Returns whether the job's hosts are those of a SLURM allocation.
bool runs_on_slurm_hosts(const Options& options);

/// Returns shell code that sets a rank's variables: those that torchrun would set, and those that
/// the rank inherits from this process.
std::string export_script(const Options& options, const Hosts& hosts);

}  // namespace halay::supervisor
