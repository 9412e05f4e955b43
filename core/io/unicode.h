#pragma once

#include <string>
#include <string_view>

namespace halay {

bool is_ascii(std::string_view text);

/// Returns `name` in Unicode's composed form (NFC), which is how a user would type it. macOS and
/// some editors store accents as separate characters.
std::string composed(std::string_view name);

/// Returns `name` composed and in lower case, with compatibility forms such as ligatures replaced.
std::string folded(std::string_view name);

/// Strips white space, including no-break spaces, from both ends.
std::string_view trimmed(std::string_view text);

/// Converts only ASCII letters to lower case, which is enough for file names and keywords.
std::string lower_case(std::string text);

/// Returns at most the first 40 bytes of a user's text, in quotes, for an error message.
std::string quoted_start(std::string_view text);

}  // namespace halay
