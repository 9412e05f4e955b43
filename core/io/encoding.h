#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/base/files.h"

namespace halay {

/// Converts a data file's `bytes` to UTF-8 from `encoding`, or from the encoding that a byte-order
/// mark names. For invalid text it throws an InputError that names `path` and the line.
std::string decode_data(std::string_view bytes, const Path& path, const std::string& encoding);

/// Decodes a settings file as `decode_data` does, except that --encoding does not apply. A file
/// without a byte-order mark must be UTF-8.
std::string decode_text(std::string_view bytes, const Path& path);

/// Returns the encoding that a byte-order mark at the start of `bytes` names, or null.
const char* marked_encoding(std::string_view bytes);

/// Converts a text to UTF-8 in pieces, which may end within a character.
class Transcoder {
 public:
  explicit Transcoder(const char* encoding);
  ~Transcoder();

  /// Appends `bytes` to `text`, and returns whether all of them were valid.
  bool append(std::string_view bytes, bool ends_text, std::string& text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halay
