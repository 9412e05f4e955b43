#pragma once

#include "core/data/readers/array.h"

// These read one NumPy array, in either byte order and in C or Fortran order.
namespace halay::readers {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

ArrayPointer parse_npy(std::string bytes, Path name);

/// Reads only the header. The rows stay on the disk.
ArrayPointer open_npy(const Path& path);

}  // namespace halay::readers
