#pragma once

#include <cstdint>
#include <optional>

#include "halay/base/path.h"

// The limits of this process's control groups, of version 1 or 2. SLURM and systemd set them on a
// group far down, or on any of its parents. `root` is where /proc and /sys lie.
namespace halay {

/// How much more memory the tightest group allows. Cached files count as free.
std::optional<std::int64_t> memory_left_in_groups(const Path& root = "/");

/// How many cores' worth of time the tightest group allows.
std::optional<double> core_quota(const Path& root = "/");

}  // namespace halay
