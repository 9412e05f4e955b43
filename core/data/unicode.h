#pragma once

#include <string>
#include <string_view>

#include "core/base/files.h"

namespace halay {

/// A text file's `bytes` as UTF-8, without a byte-order mark. They may be UTF-8, UTF-16, UTF-32 or
/// Windows-1252. Throws an InputError that names `path`.
std::string decode_text(std::string bytes, const Path& path);

bool is_ascii(std::string_view text);

/// A name with its accents composed, as it would be typed. macOS and some editors take them apart.
std::string composed(std::string_view name);

/// Also lower-cased, and with compatibility forms such as ligatures replaced.
std::string folded(std::string_view name);

/// Without white space, no-break spaces included, at either end.
std::string_view trimmed(std::string_view text);

/// For file names and other ASCII.
std::string lower_case(std::string text);

/// At most 40 bytes of a user's text, in quotes, for a message.
std::string quoted_start(std::string_view text);

}  // namespace halay
