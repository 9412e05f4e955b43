#pragma once

#include <vector>

#include "core/base/files.h"
#include "halay/base/shape.h"

namespace halay {

struct IdxArray {
  Shape shape;
  std::vector<std::uint8_t> values;
};

/// Reads an IDX file of unsigned bytes, gzipped or not, whatever its name says. Memory follows what
/// the file holds, not what its header claims. Throws InputError.
IdxArray read_idx(const Path& path);

}  // namespace halay
