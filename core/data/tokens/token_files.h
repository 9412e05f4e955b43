#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "core/io/atomic_file.h"

// A token file holds little-endian ids: bare ones of 16 bits as nanoGPT writes them, or ones of 16
// or 32 bits after llm.c's header.
namespace halay::tokens {

bool has_token_header(std::string_view start);

/// The ids of several files, one after another. Only what is asked for is read, and by system
/// calls, because the page tables of a mapping would grow with each part that training visits.
class TokenFiles {
 public:
  /// Throws InputError for a file that holds something else, or is cut off.
  explicit TokenFiles(const std::vector<Path>& paths);

  std::int64_t size() const { return shards_.back().first + shards_.back().count; }

  /// Fills `ids` from place `first` on. Throws an InputError that names the file and the place of
  /// an id that is not below `vocabulary`. Several threads may call it at once.
  void read(std::int64_t first, std::span<std::int32_t> ids, std::int64_t vocabulary) const;

 private:
  struct Shard {
    Path path;
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::int64_t header_bytes = 0;
    std::int64_t id_bytes = 2;
  };

  static Shard inspect(const Path& path);
  void read_bytes(const Shard& shard, std::int64_t offset, std::span<std::byte> bytes) const;

  std::vector<Shard> shards_;
  mutable std::mutex mutex_;
  mutable std::map<const Shard*, File> open_files_;
};

/// Writes bare ids of 16 bits, or a header and ids of 32 bits if the vocabulary needs them. The
/// file gets its name only on `commit`.
class TokenFileWriter {
 public:
  TokenFileWriter(const Path& path, std::int64_t vocabulary);

  void write(std::span<const std::int32_t> ids);
  void commit();

  std::int64_t count() const { return count_; }
  bool is_wide() const { return is_wide_; }

 private:
  void write_header();

  AtomicFile file_;
  bool is_wide_;
  std::int64_t count_ = 0;
};

}  // namespace halay::tokens
