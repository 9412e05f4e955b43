#pragma once

#include <map>
#include <string>
#include <vector>

#include "halay/base/path.h"

// Arrow's library lies behind this interface, in a module that is loaded on first use.
namespace halay::parquet {

/// A table as text, so that it is read by the same rules as a CSV file.
struct Cells {
  /// The header and the rows, with commas between quoted cells. A null is an empty cell.
  std::string text;
  /// The types of the columns that hold no single numbers or texts, by name. Their cells are empty.
  std::map<std::string, std::string> unreadable;
};

/// Reads the parts of one table. Throws InputError, also if halay was built without Arrow.
Cells read(const std::vector<Path>& parts);

}  // namespace halay::parquet
