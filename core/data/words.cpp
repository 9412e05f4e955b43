#include "core/data/words.h"

#include <utf8proc.h>

#include <algorithm>

#include "core/io/unicode.h"

namespace halay {
namespace {

bool is_in_word(utf8proc_int32_t letter) {
  const utf8proc_category_t category = utf8proc_category(letter);
  return letter == '\'' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO);
}

void split(std::string_view text, const std::function<void(std::string_view)>& take) {
  std::size_t begin = 0;
  for (std::size_t at = 0, length = 1; at <= text.size(); at += length) {
    utf8proc_int32_t letter = ' ';
    length = std::max<utf8proc_ssize_t>(
        1, utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + at,
                            static_cast<utf8proc_ssize_t>(text.size() - at), &letter));
    if (letter >= 0 && is_in_word(letter)) continue;
    if (at > begin) take(text.substr(begin, at - begin));
    if (letter == '.') take(".");
    begin = at + length;
  }
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& take) {
  // `folded` handles only short strings, so the text is passed in pieces. Each piece ends at white
  // space if it has any, and otherwise between two characters.
  constexpr std::size_t kPieceBytes = 2048;
  while (!text.empty()) {
    std::size_t end = text.size() <= kPieceBytes
                          ? text.size()
                          : text.substr(0, kPieceBytes).find_last_of(" \t\r\n") + 1;
    if (end == 0) {
      for (end = kPieceBytes; end > kPieceBytes - 3 && (text[end] & 0xC0) == 0x80;) --end;
    }
    split(folded(text.substr(0, end)), take);
    text.remove_prefix(end);
  }
}

}  // namespace halay
