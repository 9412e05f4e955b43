#include "core/base/environment.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>

#include "core/base/control_groups.h"

namespace halay {

std::optional<std::string> environment_text(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::int64_t> environment_integer(const char* name) {
  const std::string text = environment_text(name).value_or("");
  std::int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return {};
  return value;
}

std::int64_t free_host_memory_bytes() {
  std::int64_t bytes = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream table("/proc/meminfo");
  for (std::string word; table >> word;) {
    if (std::int64_t kib = 0; word == "MemAvailable:" && table >> kib) bytes = kib << 10;
  }
  return std::min(bytes, memory_left_in_groups().value_or(bytes));
}

std::int64_t free_address_space_bytes() {
  std::int64_t bytes = INT64_MAX;
  std::array<std::int64_t, 6> pages{};  // Entry 0 is the total size, and 5 the data size.
  std::ifstream usage("/proc/self/statm");
  for (std::int64_t& count : pages) usage >> count;
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, pages[0]), {RLIMIT_DATA, pages[5]}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      bytes =
          std::min(bytes, static_cast<std::int64_t>(limit.rlim_cur) - used * sysconf(_SC_PAGESIZE));
  }
  return bytes;
}

std::int64_t free_memory_bytes() {
  return std::min(free_host_memory_bytes(), free_address_space_bytes());
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

}  // namespace halay
