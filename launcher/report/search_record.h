#pragma once

#include <map>
#include <string>
#include <vector>

#include "halay/base/path.h"

namespace halay::report {

/// What a search's folder says.
struct SearchRecord {
  std::string name;
  /// Known once the search has ended.
  std::string metric = "score";
  std::vector<std::string> columns;
  /// The best first. Each has a cell for each column.
  std::vector<std::vector<std::string>> trials;
};

bool holds_search(const Path& folder);

/// The search may still be going. Throws InputError if its table is damaged.
SearchRecord read_search(const Path& folder);

}  // namespace halay::report
