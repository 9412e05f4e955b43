#pragma once

#include <string>
#include <string_view>

#include "core/base/files.h"

namespace halay {

/// A text file's `bytes` as UTF-8. They are in `encoding`, unless a byte-order mark names another.
/// Throws an InputError that names `path` and the line.
std::string decode_data(std::string_view bytes, const Path& path, const std::string& encoding);

/// The same for a file of settings, to which no --encoding applies.
std::string decode_text(std::string_view bytes, const Path& path);

}  // namespace halay
