#pragma once

#include <vector>

#include "core/base/files.h"
#include "halay/base/shape.h"

namespace halay {

struct IdxArray {
  Shape shape;
  std::vector<std::uint8_t> values;
};

/// Reads an IDX file of unsigned bytes, and detects gzip by the content. Memory use grows with what
/// the file holds, not with what its header claims. Throws InputError.
IdxArray read_idx(const Path& path);

}  // namespace halay
