#pragma once

#include <optional>

#include "core/base/files.h"

namespace halay {

/// Replaces a file atomically. After a crash at any moment, or with a second writer, the file holds
/// one complete version. A symbolic link is kept, and its target is replaced. A pipe, a device, or
/// "-" for standard output is written to directly.
class AtomicFile {
 public:
  /// The suffix of a file that is still being written.
  static constexpr std::string_view kPartialSuffix = ".partial";

  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Discards content that was not committed.
  ~AtomicFile();

  File& content() { return *file_; }
  /// Returns where the content lies until `commit`, for a library that opens it by name. This is
  /// empty if the target is written to directly.
  const Path& partial_path() const { return partial_; }
  void commit();

 private:
  Path target_;
  /// The temporary file's path. It is empty when the target is written to directly.
  Path partial_;
  std::optional<File> file_;
};

/// Writes `content` through an AtomicFile.
void replace_file(const Path& path, std::string_view content);

/// Opens `path` for writing if it is a stream, such as a pipe, a device or "-". Returns nothing for
/// a regular file, which should be replaced instead.
std::optional<File> open_if_stream(const Path& path);

/// Removes the incomplete tensor files that killed writers have left in `folder`. No other job may
/// be writing to that folder.
void remove_partial_files(const Path& folder);

}  // namespace halay
