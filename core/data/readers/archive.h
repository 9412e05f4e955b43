#pragma once

#include <functional>

#include "core/data/readers/readers.h"

namespace halay::readers {

/// Whether a file that begins like this is a zip or tar archive, or compressed.
bool is_archive(std::string_view start);

/// The members whose names are `wanted`. A file that is only compressed has one, named "".
Members unpack(const Path& path, const std::function<bool(const std::string&)>& wanted);

}  // namespace halay::readers
