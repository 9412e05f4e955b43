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

/// The same, for a file that does not fit in memory.
[[noreturn]] void reject_too_large(const Path& path);

/// An open file descriptor. Every failure throws an error that names the path: an InputError when
/// reading, an Error when writing.
class File {
 public:
  static File open_to_read(const Path& path);
  /// Creates the file or empties it.
  static File create(const Path& path);
  /// Creates a file that is to replace `target`, with its permissions and group if it is there.
  /// `path` must be new. Errors name `target`.
  static File create_to_replace(const Path& path, const Path& target);
  /// Creates the file or continues it.
  static File open_to_append(const Path& path);
  static File standard_output();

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
  /// Sets the time of its last change to now.
  void touch() const;

  enum class Lock : std::uint8_t { kTaken, kHeldElsewhere, kUnsupported };
  /// Tries to take a lock that ends when the file is closed, also by a crash.
  Lock try_lock() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  static File open_to_write(const Path& path, int flags, const Path& name, int mode = 0666);

  Path path_;
  int descriptor_;
};

/// The whole file. Refuses one larger than `limit_bytes`, or than the free memory.
std::string read_file(const Path& path, std::int64_t limit_bytes);

/// As `Checksum::text`, of all its bytes.
std::string checksum_of_file(const Path& path);

/// Up to `count` bytes from the start of a file.
std::string first_bytes(const Path& path, std::size_t count);

/// Makes a folder and its parents, unless they are there.
void make_folder(const Path& path);

/// If `start`, a file's first bytes, shows a kind of file that is often saved under another's name,
/// says which: "an HTML page". Otherwise empty.
std::string recognize_stray_file(std::string_view start);

}  // namespace halay
