#include "core/io/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <memory>

#include "core/base/text.h"

namespace halay {
namespace {

using namespace std::string_view_literals;

const utf8proc_uint8_t* units(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

std::string mapped(std::string_view name, int options, utf8proc_custom_func each) {
  // Sorting combining accents takes quadratic time, so a text too long for a name stays unchanged.
  if (name.size() > 4096) return std::string(name);
  utf8proc_uint8_t* result = nullptr;
  const auto length = utf8proc_map_custom(
      units(name), std::ssize(name), &result,
      static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | options), each, nullptr);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return length < 0 ? std::string(name) : std::string(result, result + length);
}

}  // namespace

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
}

std::string composed(std::string_view name) {
  return is_ascii(name) ? std::string(name) : mapped(name, 0, nullptr);
}

std::string folded(std::string_view name) {
  if (is_ascii(name)) return lower_case(std::string(name));
  return mapped(name, UTF8PROC_COMPAT | UTF8PROC_IGNORE,
                [](utf8proc_int32_t letter, void* /*data*/) {
                  const bool apostrophe =
                      letter == U'’' || letter == U'‘' || letter == U'ʼ' || letter == U'´';
                  return apostrophe ? '\'' : utf8proc_tolower(letter);
                });
}

std::string_view trimmed(std::string_view text) {
  const auto plain = [](char letter) { return letter > ' ' && letter < 0x7F; };
  for (std::size_t before = 0; before != text.size() && !text.empty();) {
    if (plain(text.front()) && plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : {" "sv, "\t"sv, "\r"sv, "\n"sv, "\u00A0"sv, "\u200B"sv}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

std::string quoted_start(std::string_view text) {
  return fmt::format("'{}{}'", text.substr(0, 40), text.size() > 40 ? "..." : "");
}

}  // namespace halay
