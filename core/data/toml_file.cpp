#include "core/data/toml_file.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/unicode.h"

namespace halay {
namespace {

/// toml++ limits how deep values nest, but recurses without limit on dotted keys.
void refuse_deep_keys(std::string_view text, const Path& path) {
  constexpr int kMostDots = 1000;
  int line = 1;
  int dots = 0;
  for (const char letter : text) {
    if (letter == '\n') {
      ++line;
      dots = 0;
    }
    if (letter == '.' && ++dots > kMostDots) {
      reject_file(path, fmt::format("line {}: has more than {} dots", line, kMostDots));
    }
  }
}

}  // namespace

std::string read_settings_text(const Path& path) {
  return decode_text(read_file(path, 1 << 20), path);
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
