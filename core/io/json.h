#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace halay {

/// Describes the limits of `parse_json`, for error messages.
inline constexpr std::string_view kJsonLimits = "at most 64 levels and 2 million values";

/// Parses JSON from a user's file. Returns a discarded value, for which `is_object` is false, in
/// three cases: the text is not JSON, it nests so deeply that copying it could overflow the stack,
/// or it has so many values that they would take far more memory than the text.
inline nlohmann::json parse_json(std::string_view text) {
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --depth;
    if ((opens && ++depth > 64) || ((opens || letter == ',') && ++values > 2'000'000))
      return nlohmann::json::value_t::discarded;
  }
  return nlohmann::json::parse(text, nullptr, false);
}

/// Returns `value` as text, on one line unless an indent is given. Bytes that are not UTF-8, as a
/// file's name may have, become U+FFFD.
template <class Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace halay
