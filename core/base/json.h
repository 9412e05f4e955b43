#pragma once

#include <nlohmann/json.hpp>

#include <string_view>

namespace halay {

/// For text from users' files. Gives a discarded value, which is no object, if the text is not JSON
/// or nests so deep that copying it could overflow the stack.
inline nlohmann::json parse_json(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > 64) return nlohmann::json::value_t::discarded;
  }
  return nlohmann::json::parse(text, nullptr, false);
}

}  // namespace halay
