#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace halay {

/// Empty when the variable is unset or blank.
std::optional<std::string> environment_text(const char* name);

/// The integer that the variable's value starts with, if any.
std::optional<std::int64_t> environment_integer(const char* name);

std::string host_name();

/// What the job's ranks on this host could allocate together without swapping, within the limits of
/// their control groups.
std::int64_t free_host_memory_bytes();

/// What this process could, also within the limits of `ulimit`.
std::int64_t free_memory_bytes();

}  // namespace halay
