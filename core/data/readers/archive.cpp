#include "core/data/readers/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"

namespace halay::readers {
namespace {

class Archive {
 public:
  explicit Archive(const Path& path)
      : path_(path), archive_(archive_read_new(), archive_read_free) {
    // Named one by one: libarchive runs outside programs for some of the others.
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
          archive_read_support_filter_xz, archive_read_support_format_tar,
          archive_read_support_format_zip_seekable, archive_read_support_format_raw}) {
      support(archive_.get());
    }
    check(archive_read_open_filename(archive_.get(), path.c_str(), 1 << 18));
  }

  /// The name of the next file, without its folders.
  std::optional<std::string> next() {
    for (archive_entry* entry = nullptr;
         check(archive_read_next_header(archive_.get(), &entry)) != ARCHIVE_EOF;) {
      if (archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW) {
        if (archive_filter_count(archive_.get()) < 2)
          reject_file(path_, "the archive is cut off or damaged");
        return "";
      }
      const char* full = archive_entry_pathname(entry);
      std::string name = Path(full != nullptr ? full : "").filename().string();
      if (archive_entry_filetype(entry) == AE_IFREG && !name.empty() && !name.starts_with('.')) {
        claimed_ = archive_entry_size(entry);
        return name;
      }
    }
    return std::nullopt;
  }

  std::string content() {
    constexpr std::size_t kChunkBytes = 1 << 18;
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
  std::unique_ptr<archive, int (*)(archive*)> archive_;
  std::int64_t claimed_ = 0;
  std::int64_t room_ = std::min(kLargestFileBytes, free_memory_bytes() / 2);
};

}  // namespace

bool is_archive(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06") ||
         start.starts_with("\x1F\x8B") || start.starts_with("\3757zXZ") ||
         (start.starts_with("BZh") && start.find("1AY&SY") == 4) ||
         (start.size() > 262 && start.substr(257, 5) == "ustar" && start.find('\0') < 257);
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

}  // namespace halay::readers
