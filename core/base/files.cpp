#include "core/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void fail_to_write(const Path& path) {
  throw Error(fmt::format("{}: cannot write: {}", path.string(), last_error()));
}

}  // namespace

void reject_file(const Path& path, std::string_view cause) {
  throw InputError(fmt::format("{}: {}", path.string(), cause));
}

File File::open_to_read(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) reject_file(path, "cannot open: " + last_error());
  return {path, descriptor};
}

File File::open_to_write(const Path& path, int flags) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) fail_to_write(path);
  return {path, descriptor};
}

File File::create(const Path& path) { return open_to_write(path, O_TRUNC); }
File File::open_to_append(const Path& path) { return open_to_write(path, O_APPEND); }

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::size_t File::read(std::span<std::byte> bytes) {
  std::size_t total = 0;
  while (total < bytes.size()) {
    const ssize_t count = ::read(descriptor_, bytes.data() + total, bytes.size() - total);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) reject_file(path_, "cannot read: " + last_error());
    if (count > 0) total += count;
  }
  return total;
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to_write(path_);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void File::seek(std::int64_t offset) {
  if (::lseek(descriptor_, offset, SEEK_SET) < 0)
    throw Error(fmt::format("{}: cannot seek: {}", path_.string(), last_error()));
}

void File::sync() {
  // EINVAL: the file system cannot sync this kind of file, so there is nothing to wait for.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

bool File::try_lock() const {
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

std::string read_file(const Path& path, std::int64_t limit_bytes) {
  File file = File::open_to_read(path);
  // A pipe has no size; a regular file is then read in one piece.
  std::error_code no_size;
  const std::uintmax_t size = std::filesystem::file_size(path, no_size);
  const auto limit = static_cast<std::uintmax_t>(limit_bytes);
  std::string content;
  for (std::size_t wanted = no_size ? 4096 : size + 1;; wanted = content.size()) {
    if (content.size() > limit || (!no_size && size > limit)) {
      reject_file(path, fmt::format("is larger than the limit of {} bytes", limit));
    }
    const std::size_t held = content.size();
    content.resize(held + wanted);
    const std::size_t count = file.read(std::as_writable_bytes(std::span(content)).subspan(held));
    content.resize(held + count);
    if (count < wanted && content.size() <= limit) return content;
  }
}

void make_folder(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) {
    throw Error(fmt::format("{}: cannot make this folder: {}", path.string(), error.message()));
  }
}

AtomicFile::AtomicFile(Path path)
    : path_(std::move(path)),
      partial_(Path(path_).concat(kPartialSuffix)),
      file_(File::create(partial_)) {}

AtomicFile::~AtomicFile() {
  if (!partial_.empty()) ::unlink(partial_.c_str());
}

void AtomicFile::commit() {
  file_.sync();
  if (::rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  partial_.clear();
  // The new name is durable only once its folder is.
  File::open_to_read(std::filesystem::absolute(path_).parent_path()).sync();
}

void replace_file(const Path& path, std::string_view content) {
  AtomicFile file(path);
  file.content().write(content);
  file.commit();
}

std::string recognize_stray_file(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.empty()) return "empty";
  if (start.starts_with("PK\x03\x04")) return "a zip archive";
  if (start.starts_with("version https://git-lfs")) return "a Git LFS pointer";
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  std::string lower(start.substr(0, 16));
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  for (const std::string_view tag : {"<!doctype"sv, "<html"sv, "<head"sv, "<body"sv, "<?xml"sv}) {
    if (lower.starts_with(tag)) return "an HTML page, probably from a failed download";
  }
  return "";
}

}  // namespace halay
