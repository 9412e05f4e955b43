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

/// Throws an InputError that says that the file does not fit in memory.
[[noreturn]] void reject_too_large(const Path& path);

/// An open file descriptor. Every failure throws an error that names the path: an InputError when
/// reading, an Error when writing.
class File {
 public:
  static File open_to_read(const Path& path);
  /// Creates the file or empties it.
  static File create(const Path& path);
  /// Creates the new file `path`, which the caller will rename to `target`. If `target` exists, the
  /// file gets its permissions and group. Errors name `target`.
  static File create_to_replace(const Path& path, const Path& target);
  /// Creates the file, or opens it to write at its end.
  static File open_to_append(const Path& path);
  static File standard_output();
  /// Takes over an open descriptor. Errors name `path`.
  static File adopt(Path path, int descriptor) { return {std::move(path), descriptor}; }

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  /// Reads until `bytes` is full or the file ends. Returns the count read.
  std::size_t read(std::span<std::byte> bytes);
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// These work at `offset`, on any number of threads at once. The file must hold all of `bytes`.
  void read_at(std::int64_t offset, std::span<std::byte> bytes) const;
  void write_at(std::int64_t offset, std::span<const std::byte> bytes) const;

  /// Tells the system to read no more than is asked for, since the next read will be elsewhere.
  void expect_random_reads() const;

  /// Sets the offset of the next `read` or `write`.
  void seek(std::int64_t offset);
  /// Returns once everything written is on the disk.
  void sync();
  /// Sets the file's modification time to now.
  void touch() const;

  enum class Lock : std::uint8_t { kTaken, kHeldElsewhere, kUnsupported };
  /// Tries to take a lock, which is released when the file is closed or the process dies.
  Lock try_lock() const;
  /// Releases the lock, even if a forked child still has the file open.
  void unlock() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  static File open_to_write(const Path& path, int flags, const Path& name, int mode = 0666);

  Path path_;
  int descriptor_;
};

/// Reads the whole file. Throws InputError if it is larger than `limit_bytes` or than the free
/// memory.
std::string read_file(const Path& path, std::int64_t limit_bytes);

/// Returns the `Checksum::text` of the file's content.
std::string checksum_of_file(const Path& path);

/// Returns up to `count` bytes from the start of a file.
std::string first_bytes(const Path& path, std::size_t count);

/// Creates a folder and its parents, unless they exist.
void make_folder(const Path& path);

/// Recognises kinds of file that are often saved in place of the intended one, from their first
/// bytes. Returns a description such as "a zip archive", or "" for any other content.
std::string recognize_stray_file(std::string_view start);

}  // namespace halay
