#pragma once

#include <string>
#include <string_view>

#include "core/base/files.h"

namespace halay {

/// Converts a data file's `bytes` to UTF-8 from `encoding`, or from the encoding that a byte-order
/// mark names. For invalid text it throws an InputError that names `path` and the line.
std::string decode_data(std::string_view bytes, const Path& path, const std::string& encoding);

/// Decodes a settings file as `decode_data` does, except that --encoding does not apply. A file
/// without a byte-order mark must be UTF-8.
std::string decode_text(std::string_view bytes, const Path& path);

}  // namespace halay
