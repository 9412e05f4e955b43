#include "launcher/report/folders.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "core/base/files.h"
#include "core/checkpoint/run_files.h"
#include "launcher/report/json_files.h"

namespace halay::report {
namespace {

namespace fs = std::filesystem;

/// Other tools also write files named run.json and metrics.jsonl.
bool has_own_records(const Path& folder) {
  const auto starts_with_event = [&](const char* name) {
    constexpr std::size_t kBytes = 64;
    std::string start(kBytes, ' ');
    std::ifstream(folder / name, std::ios::binary).read(start.data(), kBytes);
    return start.find("\"event\"") != std::string::npos;
  };
  return starts_with_event(run_files::kHistory) || starts_with_event(run_files::kMetrics);
}

/// Links are followed, and `seen` keeps them from leading in a circle.
void collect(const Path& folder, std::set<Path>& seen, std::vector<Path>& found) {
  if (std::error_code ignored; !seen.insert(fs::canonical(folder, ignored)).second) return;
  const bool is_named = seen.size() == 1;
  if (holds_search(folder) || (holds_run(folder) && (is_named || has_own_records(folder))))
    found.push_back(folder);
  for (const Path& inner : subfolders_of(folder)) {
    if (!holds_search(folder) || inner.filename() == "refit") collect(inner, seen, found);
  }
}

}  // namespace

bool holds_run(const Path& folder) {
  return path_exists(folder / run_files::kSettings) || path_exists(folder / run_files::kMetrics);
}

bool holds_search(const Path& folder) { return path_exists(folder / run_files::kSearch); }

std::vector<Path> subfolders_of(const Path& folder) {
  std::vector<Path> folders;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.is_directory(ignored) && !entry.path().filename().native().starts_with('.'))
      folders.push_back(entry.path());
  }
  std::ranges::sort(folders, [](const Path& left, const Path& right) {
    return strverscmp(left.c_str(), right.c_str()) < 0;
  });
  return folders;
}

std::vector<Path> find_runs(const std::vector<std::string>& names) {
  std::vector<Path> all;
  std::set<Path> listed;
  for (const Path name : names) {
    const Path folder = name.has_filename() ? name : name.parent_path();
    std::error_code error;
    if (!fs::is_directory(folder, error))
      reject_file(folder, error ? error.message() : "is not a folder; give the --out of a run");
    std::set<Path> seen;
    std::vector<Path> found;
    collect(folder, seen, found);
    if (found.empty())
      reject_file(folder, "holds no run and no search; give the --out of `train` or `search`");
    for (const Path& run : found) {
      if (listed.insert(fs::canonical(run, error)).second) all.push_back(run);
    }
  }
  return all;
}

}  // namespace halay::report
