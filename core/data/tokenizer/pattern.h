#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "halay/base/range.h"

namespace halay::tokenizer {

/// A regular expression from a `tokenizer.json`. It is written for Oniguruma and run by PCRE2.
/// Several threads may use it at once.
class Pattern {
 public:
  /// Throws an InputError that names the construct if the two libraries could read it differently.
  static Pattern regex(const std::string& expression);
  static Pattern literal(const std::string& text);

  /// Returns the bytes of each match in a valid UTF-8 text. Throws TextError if a match takes too
  /// long.
  std::vector<Range> find_all(std::string_view text) const;

 private:
  struct Compiled;
  Pattern(const std::string& expression, bool is_literal);

  std::shared_ptr<const Compiled> compiled_;
  bool is_literal_;
};

}  // namespace halay::tokenizer
