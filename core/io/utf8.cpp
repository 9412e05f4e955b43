#include "core/io/utf8.h"

#include <unicode/utf8.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"

namespace halay::utf8 {
namespace {

/// Returns where the last character begins, if it is valid or unfinished.
std::size_t start_of_last(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && text.size() - start < U8_MAX_LENGTH && is_continuation(text[start])) --start;
  return start;
}

}  // namespace

Character first_of(std::string_view text) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
  const std::size_t size = std::min<std::size_t>(text.size(), U8_MAX_LENGTH);
  std::size_t length = 0;
  UChar32 code = 0;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
  U8_NEXT(bytes, length, size, code);  // NOLINT: the macro is ICU's.
#pragma GCC diagnostic pop
  return {code < 0 ? U'\uFFFD' : static_cast<char32_t>(code), length, code >= 0};
}

Character last_of(std::string_view text) { return first_of(text.substr(start_of_last(text))); }

std::string text_of(char32_t code) {
  std::array<utf8proc_uint8_t, U8_MAX_LENGTH> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

std::string name_of(char32_t code) {
  return fmt::format("'{}' (U+{:04X})", printable(text_of(code)), static_cast<std::uint32_t>(code));
}

std::size_t valid_bytes(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (static_cast<unsigned char>(text[at]) < 0x80) continue;
    const Character character = first_of(text.substr(at));
    if (!character.is_valid) return at;
    at += character.bytes - 1;
  }
  return text.size();
}

std::size_t finished_bytes(std::string_view text) {
  if (text.empty()) return 0;
  const std::size_t start = start_of_last(text);
  const Character last = first_of(text.substr(start));
  const bool is_unfinished =
      !last.is_valid && U8_IS_LEAD(text[start]) && start + last.bytes == text.size();
  return is_unfinished ? start : text.size();
}

std::string repaired(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t valid = valid_bytes(text);
    result += text.substr(0, valid);
    text.remove_prefix(valid);
    if (text.empty()) break;
    result += "\uFFFD";
    text.remove_prefix(first_of(text).bytes);
  }
  return result;
}

}  // namespace halay::utf8
