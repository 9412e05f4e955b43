#pragma once

#include <string>
#include <string_view>

namespace halay {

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
