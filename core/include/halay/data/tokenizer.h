#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "halay/base/errors.h"
#include "halay/data/schema.h"

namespace halay {

/// A text cannot be turned into ids.
class TextError : public InputError {
 public:
  TextError(const std::string& message, std::size_t offset)
      : InputError(message), offset_(offset) {}

  /// Returns the byte of the text at which the cause lies, or 0 if that is unknown.
  std::size_t offset() const { return offset_; }

 private:
  std::size_t offset_;
};

/// Turns text into ids and back. Copies share their tables, and several threads may call it at
/// once.
class Tokenizer {
 public:
  /// Reads a byte-level BPE in the format of Hugging Face's `tokenizer.json`. Anything else in it
  /// throws an InputError that names `origin` and the setting.
  static Tokenizer from_json(std::string_view json, const Path& origin);
  /// `path` is a `tokenizer.json`, or a folder that holds one.
  static Tokenizer from_file(const Path& path);
  /// Gives each character of a UTF-8 text its place in that text as its id.
  static Tokenizer from_characters(std::string_view characters);
  /// Returns nothing if `format` has neither a tokenizer nor characters.
  static std::optional<Tokenizer> from_format(const TokenFormat& format);

  /// Returns the highest id plus one.
  std::int64_t size() const;
  /// Returns the id of the token that stands for exactly these bytes, such as "<|endoftext|>".
  std::optional<std::int32_t> id_of(std::string_view bytes) const;
  /// Returns a token's bytes, which may be part of a character. An unused id has none.
  std::string_view bytes_of(std::int32_t id) const;

  /// Returns the ids of a UTF-8 text, and adds no special tokens. Throws TextError.
  std::vector<std::int32_t> encode(std::string_view text) const;
  /// Joins the tokens' bytes. Those that form no character become U+FFFD.
  std::string decode(std::span<const std::int32_t> ids) const;

  /// Returns a place in the second half of a long text at which it can be cut, so that the parts
  /// give the same ids as the whole, whatever follows. Returns 0 if it finds none.
  std::size_t find_cut(std::string_view text) const;

  class Impl;

 private:
  explicit Tokenizer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace halay
