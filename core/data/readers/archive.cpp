#include "core/data/readers/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace halay::readers {
namespace {

using Handle = std::unique_ptr<archive, int (*)(archive*)>;

constexpr std::size_t kChunkBytes = 1 << 18;

/// Makes a reader that has no file yet. `support_zip` picks one of libarchive's two zip readers.
Handle make_reader(int (*support_zip)(archive*)) {
  Handle reader(archive_read_new(), archive_read_free);
  if (!reader) throw std::bad_alloc();
  // The filters are listed one by one, because libarchive runs external programs for some others.
  // The raw format matches every file that is neither a tar nor a zip archive.
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                             archive_read_support_filter_xz, archive_read_support_format_tar,
                             support_zip, archive_read_support_format_raw}) {
    support(reader.get());
  }
  return reader;
}

/// libarchive counts the file itself as the first filter.
bool is_compressed(const Handle& reader) { return archive_filter_count(reader.get()) > 1; }

std::string path_of(archive_entry* entry) {
  const char* path = archive_entry_pathname(entry);
  return path != nullptr ? path : "";
}

class Archive {
 public:
  explicit Archive(const Path& path)
      : path_(path), archive_(make_reader(archive_read_support_format_zip_seekable)) {
    check(archive_read_open_filename(archive_.get(), path.c_str(), kChunkBytes));
  }

  /// Moves to the next file that is not hidden, and returns its name without its folders.
  std::optional<std::string> next() {
    for (archive_entry* entry = nullptr;
         check(archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF;) {
      if (archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW) {
        if (!is_compressed(archive_)) reject_file(path_, "the archive is cut off or damaged");
        return "";
      }
      full_name_ = path_of(entry);
      std::string name = Path(full_name_).filename().string();
      if (archive_entry_filetype(entry) == AE_IFREG && !name.empty() && !name.starts_with('.')) {
        claimed_ = archive_entry_size(entry);
        is_sparse_ = archive_entry_sparse_count(entry) > 0;
        return name;
      }
    }
    return std::nullopt;
  }

  bool is_plain_tar() const {
    return !is_compressed(archive_) &&
           (archive_format(archive_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
  }

  /// Describes the current file of a plain tar. After the last one, `header` is the archive's end.
  TarMember member() const {
    if (is_sparse_)
      reject_file(path_ / full_name_, "is stored as a sparse file; pack it without --sparse");
    const std::int64_t first = archive_filter_bytes(archive_.get(), 0);
    return {full_name_, archive_read_header_position(archive_.get()), {first, first + claimed_}};
  }

  std::string content() {
    std::string bytes;
    if (claimed_ > room_) refuse_size();
    bytes.reserve(std::clamp<std::int64_t>(claimed_, 0, 1 << 28) + kChunkBytes);
    for (la_ssize_t count = 1; count > 0;) {
      const std::size_t held = bytes.size();
      bytes.resize(held + kChunkBytes);
      count = archive_read_data(archive_.get(), &bytes[held], kChunkBytes);
      if (count < 0) check(ARCHIVE_FATAL);
      bytes.resize(held + count);
      if ((room_ -= count) < 0) refuse_size();
    }
    return bytes;
  }

 private:
  [[noreturn]] void refuse_size() const {
    reject_file(path_, "unpacks to more than half of the free memory");
  }

  int check(int status) const {
    if (status >= ARCHIVE_WARN) return status;
    const char* cause = archive_error_string(archive_.get());
    reject_file(path_, fmt::format("the archive is cut off or damaged: {}",
                                   cause != nullptr ? cause : "it ends early"));
  }

  Path path_;
  Handle archive_;
  std::string full_name_;
  bool is_sparse_ = false;
  std::int64_t claimed_ = 0;
  std::int64_t room_ = std::min(kLargestFileBytes, free_memory_bytes() / 2);
};

}  // namespace

bool is_archive(const Path& path) {
  // The streaming zip reader goes by the file's start, so it also recognises a zip that is cut off.
  const Handle reader = make_reader(archive_read_support_format_zip_streamable);
  archive_read_support_format_empty(reader.get());
  // A readable file fails to open only if its compressed data is damaged, which `unpack` reports.
  if (archive_read_open_filename(reader.get(), path.c_str(), kChunkBytes) < ARCHIVE_WARN ||
      is_compressed(reader))
    return true;
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(reader.get(), &entry);
  // libarchive takes a file of zeros for an empty tar, and a text that starts with "PK00" for a
  // zip.
  const int family = archive_format(reader.get()) & ARCHIVE_FORMAT_BASE_MASK;
  return (family == ARCHIVE_FORMAT_TAR && status != ARCHIVE_EOF) ||
         (family == ARCHIVE_FORMAT_ZIP && status != ARCHIVE_FATAL);
}

Members unpack(const Path& path, const std::function<bool(const std::string&)>& wanted) {
  Archive archive(path);
  Members members;
  while (const std::optional<std::string> name = archive.next()) {
    if (wanted(*name) && !members.emplace(*name, archive.content()).second) {
      reject_file(path, fmt::format("holds {} twice", *name));
    }
  }
  return members;
}

bool list_tar(const Path& path, const std::function<void(const TarMember&)>& visit) {
  Archive archive(path);
  while (archive.next()) {
    if (!archive.is_plain_tar()) return false;
    visit(archive.member());
  }
  // libarchive accepts a tar that ends between two files, without the empty blocks of a whole one.
  std::error_code ignored;
  if (std::cmp_greater_equal(archive.member().header, std::filesystem::file_size(path, ignored)))
    reject_file(path, "the archive is cut off: its end mark is missing");
  return archive.is_plain_tar();
}

std::string path_in_tar_header(std::span<const std::byte> header) {
  const Handle reader(archive_read_new(), archive_read_free);
  archive_entry* entry = nullptr;
  const bool is_read =
      reader && archive_read_support_format_tar(reader.get()) == ARCHIVE_OK &&
      archive_read_open_memory(reader.get(), header.data(), header.size()) == ARCHIVE_OK &&
      archive_read_next_header(reader.get(), &entry) >= ARCHIVE_WARN;
  return is_read && entry != nullptr ? path_of(entry) : "";
}

std::vector<std::string> first_members(const Path& path, std::size_t count) {
  Archive archive(path);
  std::vector<std::string> names;
  for (std::optional<std::string> name; names.size() < count && (name = archive.next());)
    names.push_back(*name);
  return names;
}

}  // namespace halay::readers
