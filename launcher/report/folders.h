#pragma once

#include <string>
#include <vector>

#include "halay/base/path.h"

namespace halay::report {

bool holds_run(const Path& folder);
bool holds_search(const Path& folder);

/// Returns each run and search at or below the folders, once. Of what lies within a search, only
/// its refit counts. Throws InputError for a name that is no folder, or that leads to none.
std::vector<Path> find_runs(const std::vector<std::string>& names);

/// Returns a folder's visible subfolders, with numbers in their names in order: 9 before 10.
std::vector<Path> subfolders_of(const Path& folder);

}  // namespace halay::report
