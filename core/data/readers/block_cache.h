#pragma once

#include "core/data/readers/array.h"

namespace halay::readers {

/// Makes single rows cheap to read from an array that is stored in large blocks, such as compressed
/// chunks. The latest block stays in memory, which serves reads in order. After `share`, each block
/// is unpacked once on a host, into a temporary file. Other arrays are returned as they are.
ArrayPointer with_block_cache(ArrayPointer array);

}  // namespace halay::readers
