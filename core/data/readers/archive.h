#pragma once

#include <functional>

#include "core/data/readers/readers.h"

namespace halay::readers {

/// Returns whether the file, which must be readable, is a zip or tar archive or is compressed.
bool is_archive(const Path& path);

/// Reads the members whose names `wanted` accepts. A compressed file that is not an archive has one
/// member, named "".
Members unpack(const Path& path, const std::function<bool(const std::string&)>& wanted);

}  // namespace halay::readers
