#include "core/data/unicode.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/base/files.h"
#include "core/base/text.h"

namespace halay {
namespace {

using namespace std::string_view_literals;

const utf8proc_uint8_t* units(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

[[noreturn]] void reject_at(const Path& path, std::string_view before, std::string_view cause) {
  reject_file(
      path, fmt::format("line {}: {}", std::count(before.begin(), before.end(), '\n') + 1, cause));
}

std::string convert(std::string_view bytes, const char* encoding, const Path& path) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    reject_file(path, fmt::format("is {}, which this system cannot convert", encoding));
  }
  std::string text(3 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread > 0)
    reject_at(path, text, fmt::format("the text is damaged or cut off, read as {}", encoding));
  return text;
}

/// From the byte-order mark, or from the zeros that ASCII leaves in UTF-16. Null for neither.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF")) return "UTF-16BE";
  const std::size_t sample = std::min<std::size_t>(bytes.size(), 1000);
  std::array<std::size_t, 2> zeros{};
  for (std::size_t at = 0; at < sample; ++at) zeros[at % 2] += bytes[at] == 0 ? 1 : 0;
  if (zeros[0] == 0 && 4 * zeros[1] > sample) return "UTF-16LE";
  if (zeros[1] == 0 && 4 * zeros[0] > sample) return "UTF-16BE";
  return nullptr;
}

std::string from_narrow(std::string bytes, const Path& path) {
  std::size_t first_invalid = std::string::npos;
  std::int64_t invalid = 0;
  std::int64_t valid = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (static_cast<unsigned char>(bytes[at]) < 0x80) continue;
    utf8proc_int32_t letter = 0;
    const auto length = utf8proc_iterate(
        units(bytes) + at, std::ssize(bytes) - static_cast<std::ptrdiff_t>(at), &letter);
    ++(length > 0 ? valid : invalid);
    if (length > 0) at += length - 1;
    if (length <= 0) first_invalid = std::min(first_invalid, at);
  }
  if (invalid == 0) return bytes;
  // Windows-1252 makes valid UTF-8 only by a rare chance.
  if (20 * valid > invalid) {
    reject_at(path, std::string_view(bytes).substr(0, first_invalid),
              "the text is UTF-8 elsewhere, but not here; save it in one encoding");
  }
  return convert(bytes, "WINDOWS-1252", path);
}

std::string mapped(std::string_view name, int options, utf8proc_custom_func each) {
  // Ordering accents takes quadratic time, and nothing this long is a name.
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

std::string decode_text(std::string bytes, const Path& path) {
  if (const std::string kind = recognize_stray_file(bytes); !bytes.empty() && !kind.empty()) {
    reject_file(path, "is not plain text: it is " + kind);
  }
  const char* wide = wide_encoding(bytes);
  std::string text = wide != nullptr ? convert(bytes, wide, path) : std::move(bytes);
  if (text.find('\0') != std::string::npos) reject_file(path, "is not text: it holds zero bytes");
  if (wide == nullptr) text = from_narrow(std::move(text), path);
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return text;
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
