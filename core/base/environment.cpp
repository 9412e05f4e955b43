#include "core/base/environment.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>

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

std::int64_t free_memory_bytes() {
  std::int64_t bytes = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream table("/proc/meminfo");
  for (std::string word; table >> word;) {
    if (std::int64_t kib = 0; word == "MemAvailable:" && table >> kib) bytes = kib << 10;
  }
  // Under SLURM the limit is that of a group further down, or of one of its parents.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    for (std::string group = line.substr(line.rfind(':') + 1) + '/'; !group.empty();) {
      group.resize(group.rfind('/') == std::string::npos ? 0 : group.rfind('/'));
      std::ifstream file(unified ? "/sys/fs/cgroup" + group + "/memory.max"
                                 : "/sys/fs/cgroup/memory" + group + "/memory.limit_in_bytes");
      if (std::int64_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
    }
  }
  std::array<std::int64_t, 6> pages{};  // The first is all that is mapped, the last its data.
  std::ifstream usage("/proc/self/statm");
  for (std::int64_t& count : pages) usage >> count;
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, pages[0]), {RLIMIT_DATA, pages[5]}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      bytes =
          std::min(bytes, static_cast<std::int64_t>(limit.rlim_cur) - used * sysconf(_SC_PAGESIZE));
  }
  return bytes;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

}  // namespace halay
