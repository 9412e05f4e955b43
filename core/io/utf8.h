#pragma once

#include <string>
#include <string_view>

// These functions walk through UTF-8 text character by character.
namespace halay::utf8 {

struct Character {
  /// This is U+FFFD if the bytes form no character.
  char32_t code = 0;
  std::size_t bytes = 0;
  bool is_valid = true;
};

inline bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80;
}

// The text of these two is not empty.
Character first_of(std::string_view text);
Character last_of(std::string_view text);

std::string text_of(char32_t code);

/// Returns a text such as "'é' (U+00E9)" for a message.
std::string name_of(char32_t code);

/// Returns the length of the longest start of `text` that is valid.
std::size_t valid_bytes(std::string_view text);

/// Returns the length of `text` without a last character that more bytes could still complete.
std::size_t finished_bytes(std::string_view text);

/// Replaces each broken character with U+FFFD.
std::string repaired(std::string_view text);

}  // namespace halay::utf8
