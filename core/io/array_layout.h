#pragma once

#include "halay/base/shape.h"

namespace halay {

/// How a file stores an array's items.
struct ArrayLayout {
  Shape shape;
  /// This is NumPy's letter: 'f', 'i', 'u' or 'b' for numbers, and 'S' or 'U' for text.
  char kind = 'f';
  std::int64_t item_bytes = 4;
  bool big_endian = false;
  /// Reading one row costs about as much as reading the block of this many that it lies in.
  std::int64_t block_rows = 1;
};

}  // namespace halay
