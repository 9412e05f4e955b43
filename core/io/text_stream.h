#pragma once

#include <optional>

#include "core/io/encoding.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): the name is zlib's.

namespace halay {

/// Reads a text of any length in pieces, from a file or a pipe, gzipped or not. It takes the same
/// encodings as `decode_data`, and keeps line ends as they are.
class TextStream {
 public:
  TextStream(Path path, std::string encoding);

  const Path& path() const { return path_; }
  /// Returns how much of the file has been read.
  std::int64_t position_bytes() const;

  /// Appends the next whole characters in UTF-8, about a mebibyte of them. Returns false at the
  /// end. For invalid text it throws an InputError that names the line.
  bool append_to(std::string& text);

 private:
  void read_piece();
  void start();

  Path path_;
  std::string encoding_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::optional<Transcoder> transcoder_;
  std::string piece_;
  std::int64_t line_ = 1;
  bool has_ended_ = false;
};

}  // namespace halay
