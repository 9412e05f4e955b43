#include "core/io/toml_file.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/encoding.h"

namespace halay {
namespace {

/// Returns the position just after the string or comment that starts at `at`.
std::size_t end_of_literal(std::string_view text, std::size_t at) {
  const char opening = text[at];
  if (opening == '#') return std::min(text.find('\n', at), text.size());
  const std::string triple(3, opening);
  const std::size_t quotes = text.substr(at).starts_with(triple) ? 3 : 1;
  for (at += quotes; at < text.size() && !text.substr(at).starts_with(triple.substr(0, quotes));
       ++at)
    at += opening == '"' && text[at] == '\\' ? 1 : 0;
  // A multi-line string may have quotes of its own just before the closing ones.
  return quotes == 1 ? at + 1 : std::min(text.find_first_not_of(opening, at), text.size());
}

/// toml++ limits how deep values nest, but recurses without limit on dotted keys.
void refuse_deep_keys(std::string_view text, const Path& path) {
  constexpr int kMostParts = 16;
  int parts = 1;
  for (std::size_t at = 0; at < text.size();) {
    const char letter = text[at];
    if (letter == '\n' || letter == '=' || letter == ',') parts = 1;
    if (letter == '.' && ++parts > kMostParts) {
      reject_file(path,
                  fmt::format("line {}: a key has more than {} parts",
                              1 + std::count(text.begin(), text.begin() + at, '\n'), kMostParts));
    }
    at = letter == '"' || letter == '\'' || letter == '#' ? end_of_literal(text, at) : at + 1;
  }
}

}  // namespace

std::string read_settings_text(const Path& path) {
  std::string text = decode_text(read_file(path, 1 << 20), path);
  if (text.find('\n') == std::string::npos) std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

toml::table parse_toml(const std::string& text, const Path& path) {
  refuse_deep_keys(text, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const bool curly = text.find("“") != std::string::npos || text.find("‘") != std::string::npos;
    reject_file(path, fmt::format("line {}: {}{}", error.source().begin.line, error.description(),
                                  curly ? "; TOML takes only straight quotes" : ""));
  }
}

}  // namespace halay
