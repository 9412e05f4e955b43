#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "halay/base/path.h"

namespace halay {

/// Throws an InputError that reads "<path>: <cause>".
[[noreturn]] void reject_file(const Path& path, std::string_view cause);

/// An open file descriptor. Every failure throws an error that names the path: an InputError when
/// reading, an Error when writing.
class File {
 public:
  static File open_to_read(const Path& path);
  /// Creates the file or empties it.
  static File create(const Path& path);
  /// Creates the file or continues it.
  static File open_to_append(const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  /// Reads until `bytes` is full or the file ends. Returns the count read.
  std::size_t read(std::span<std::byte> bytes);
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Moves to where the next `read` or `write` begins.
  void seek(std::int64_t offset);
  /// Returns once everything written is on the disk.
  void sync();
  /// Takes a lock that ends with this process. False when another process holds it; true on a
  /// file system that has no locks.
  bool try_lock() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  static File open_to_write(const Path& path, int flags);

  Path path_;
  int descriptor_;
};

/// The whole file. Refuses one larger than `limit_bytes`.
std::string read_file(const Path& path, std::int64_t limit_bytes);

/// Makes a folder and its parents, unless they are there.
void make_folder(const Path& path);

/// Replaces `path` all at once: a crash at any moment leaves the old content or the new.
class AtomicFile {
 public:
  /// Added to the name while the content is incomplete.
  static constexpr std::string_view kPartialSuffix = ".partial";

  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Discards content that was not committed.
  ~AtomicFile();

  File& content() { return file_; }
  void commit();

 private:
  Path path_;
  Path partial_;
  File file_;
};

/// Writes `content` through an AtomicFile.
void replace_file(const Path& path, std::string_view content);

/// If `start`, a file's first bytes, shows a kind of file that is often saved under another's name,
/// says which: "an HTML page". Otherwise empty.
std::string recognize_stray_file(std::string_view start);

}  // namespace halay
