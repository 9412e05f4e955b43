#pragma once

#include <map>
#include <string>
#include <vector>

#include "halay/base/path.h"

namespace halay::report {

/// The contents of a search folder, in the form that a report shows.
struct SearchRecord {
  std::string name;
  /// The metric's name is known only once the search has ended.
  std::string metric = "score";
  std::vector<std::string> columns;
  /// One row for each trial, best first, with a cell for each of `columns`.
  std::vector<std::vector<std::string>> trials;
};

bool holds_search(const Path& folder);

/// The search may still be going. Throws InputError if its trials.csv is damaged.
SearchRecord read_search(const Path& folder);

}  // namespace halay::report
