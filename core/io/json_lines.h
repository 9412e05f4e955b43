#pragma once

#include <fstream>

#include "core/io/json.h"
#include "halay/base/path.h"

namespace halay {

/// Calls `take` with each line of a file, as `parse_json` reads it. A missing file has no lines.
template <class Take>
void for_each_json_line(const Path& path, const Take& take) {
  std::ifstream file(path, std::ios::binary);
  for (std::string line; std::getline(file, line);) take(parse_json(line));
}

}  // namespace halay
