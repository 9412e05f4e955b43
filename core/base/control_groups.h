#pragma once

#include <cstdint>
#include <optional>

#include "halay/base/path.h"

// These functions read the limits of this process's cgroups, of version 1 or 2. SLURM and systemd
// may set a limit on the process's own group or on any ancestor. `root` is the folder that holds
// proc and sys.
namespace halay {

/// Returns how many more bytes the strictest group allows, if any has a limit. The page cache
/// counts as free.
std::optional<std::int64_t> memory_left_in_groups(const Path& root = "/");

/// Returns the strictest group's CPU quota in cores, if any has a quota.
std::optional<double> core_quota(const Path& root = "/");

}  // namespace halay
