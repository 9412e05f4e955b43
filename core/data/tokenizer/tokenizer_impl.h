#pragma once

#include "halay/data/tokenizer.h"

namespace halay {

/// One kind of tokenizer. Its texts are valid UTF-8, except that `can_cut` may get one whose last
/// character is unfinished.
class Tokenizer::Impl {
 public:
  explicit Impl(std::vector<std::string> tokens) : tokens_(std::move(tokens)) {}
  virtual ~Impl() = default;

  /// Returns the bytes of each id.
  const std::vector<std::string>& tokens() const { return tokens_; }

  virtual std::vector<std::int32_t> encode(std::string_view text) const = 0;

  /// Returns whether the text's parts before and from `at`, where a character begins, give the same
  /// ids as the whole.
  virtual bool can_cut(std::string_view text, std::size_t at) const = 0;

 private:
  std::vector<std::string> tokens_;
};

}  // namespace halay
