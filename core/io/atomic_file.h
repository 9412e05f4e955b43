#pragma once

#include <optional>

#include "core/base/files.h"

namespace halay {

/// Replaces a file all at once: a crash at any moment, or a second writer, leaves one whole
/// content. A link stays, and its target is replaced. A pipe, a device, or "-" for standard output
/// is written to directly.
class AtomicFile {
 public:
  /// Ends the name of incomplete content.
  static constexpr std::string_view kPartialSuffix = ".partial";

  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Discards content that was not committed.
  ~AtomicFile();

  File& content() { return *file_; }
  void commit();

 private:
  Path target_;
  /// Empty when writing directly.
  Path partial_;
  std::optional<File> file_;
};

/// Writes `content` through an AtomicFile.
void replace_file(const Path& path, std::string_view content);

/// Opens `path` if it is no file to be replaced, but a stream to be written to.
std::optional<File> open_if_stream(const Path& path);

/// Removes the incomplete tensor files that killed writers have left in a folder that no other job
/// is writing to.
void remove_partial_files(const Path& folder);

}  // namespace halay
