#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace halay {

/// Returns the variable's value, or nullopt if it is unset or empty.
std::optional<std::string> environment_text(const char* name);

/// Returns the integer that the variable's value starts with, if any.
std::optional<std::int64_t> environment_integer(const char* name);

std::string host_name();

/// Returns how much the job's ranks on this host could allocate together without swapping, within
/// their cgroups' limits.
std::int64_t free_host_memory_bytes();

/// Returns how much this process's `ulimit` settings still allow it to map.
std::int64_t free_address_space_bytes();

/// Returns `free_host_memory_bytes`, capped by what this process's `ulimit` settings still allow.
std::int64_t free_memory_bytes();

}  // namespace halay
