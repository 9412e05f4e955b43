#include "core/base/control_groups.h"

#include <algorithm>
#include <fstream>

#include "core/base/text.h"

namespace halay {
namespace {

struct Group {
  Path folder;
  bool is_unified = false;
};

/// Returns the process's groups for this controller, and all their ancestors.
std::vector<Group> groups_for(const std::string& controller, const Path& root) {
  std::vector<Group> groups;
  std::ifstream table(root / "proc/self/cgroup");
  for (std::string id, names, path; std::getline(table, id, ':') &&
                                    std::getline(table, names, ':') && std::getline(table, path);) {
    const std::vector<std::string> controllers = split_list(names);
    if (!names.empty() && std::count(controllers.begin(), controllers.end(), controller) == 0)
      continue;
    Path folder = root / "sys/fs/cgroup" / (names.empty() ? "" : controller);
    groups.push_back({folder, names.empty()});
    for (const Path& part : Path(path).relative_path())
      groups.push_back({folder /= part, names.empty()});
  }
  return groups;
}

std::optional<std::int64_t> number_in(const Path& file) {
  std::int64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

std::int64_t cached_bytes(const Group& group) {
  const std::string prefix = group.is_unified ? "" : "total_";
  std::ifstream table(group.folder / "memory.stat");
  std::int64_t cached = 0;
  std::int64_t bytes = 0;
  for (std::string name; table >> name >> bytes;) {
    if (name == prefix + "active_file" || name == prefix + "inactive_file") cached += bytes;
  }
  return cached;
}

}  // namespace

std::optional<std::int64_t> memory_left_in_groups(const Path& root) {
  std::optional<std::int64_t> least;
  for (const Group& group : groups_for("memory", root)) {
    const auto& [folder, is_unified] = group;
    const auto limit = number_in(folder / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
    const auto used = number_in(folder / (is_unified ? "memory.current" : "memory.usage_in_bytes"));
    if (!limit) continue;
    const std::int64_t held =
        std::clamp<std::int64_t>(used.value_or(0) - cached_bytes(group), 0, *limit);
    least = std::min(least.value_or(INT64_MAX), *limit - held);
  }
  return least;
}

std::optional<double> core_quota(const Path& root) {
  std::optional<double> least;
  for (const auto& [folder, is_unified] : groups_for("cpu", root)) {
    double quota = 0;
    double period = 0;
    if (is_unified) {
      std::ifstream(folder / "cpu.max") >> quota >> period;
    } else {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota / period), quota / period);
  }
  return least;
}

}  // namespace halay
