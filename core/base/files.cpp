#include "core/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

constexpr std::size_t kSurelyFitsBytes = 16 << 20;

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void fail_to_write(const Path& path) {
  throw Error(fmt::format("{}: cannot write: {}", path.string(), last_error()));
}

}  // namespace

void reject_file(const Path& path, std::string_view cause) {
  throw InputError(fmt::format("{}: {}", path.string(), cause));
}

void reject_too_large(const Path& path) {
  reject_file(path, fmt::format("is too large for this rank's memory, of which {} MiB are free",
                                free_memory_bytes() >> 20));
}

File File::open_to_read(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) reject_file(path, "cannot open: " + last_error());
  return {path, descriptor};
}

File File::open_to_write(const Path& path, int flags, const Path& name, int mode) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode);
  if (descriptor < 0) fail_to_write(name);
  return {name, descriptor};
}

File File::create(const Path& path) { return open_to_write(path, O_TRUNC, path); }

File File::create_to_replace(const Path& path, const Path& target) {
  struct stat old {};
  if (::stat(target.c_str(), &old) != 0) return open_to_write(path, O_EXCL, target);
  // The file starts out private, so that nobody can open it before it has the old file's
  // permissions.
  File file = open_to_write(path, O_EXCL, target, S_IRUSR | S_IWUSR);
  const bool has_group = ::fchown(file.descriptor_, old.st_uid, old.st_gid) == 0 ||
                         ::fchown(file.descriptor_, -1, old.st_gid) == 0;
  // If the old group could not be kept, the new group gets no more permissions than other users
  // had.
  const mode_t others_as_group = (old.st_mode & S_IRWXO) << 3U;
  ::fchmod(file.descriptor_, has_group ? old.st_mode & ALLPERMS
                                       : old.st_mode & (S_IRWXU | S_IRWXO | others_as_group));
  return file;
}

File File::open_to_append(const Path& path) { return open_to_write(path, O_APPEND, path); }
File File::standard_output() { return {"standard output", ::dup(STDOUT_FILENO)}; }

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

void File::read_at(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count == 0) reject_file(path_, fmt::format("is cut off: it ends before byte {}", offset));
    if (count < 0 && errno != EINTR) reject_file(path_, "cannot read: " + last_error());
    if (count < 0) continue;
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::write_at(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno != EINTR) fail_to_write(path_);
    if (count < 0) continue;
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::expect_random_reads() const { ::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM); }

void File::seek(std::int64_t offset) {
  if (::lseek(descriptor_, offset, SEEK_SET) < 0)
    throw Error(fmt::format("{}: cannot seek: {}", path_.string(), last_error()));
}

void File::sync() {
  // EINVAL means that the file system cannot sync this kind of file, so there is nothing to wait
  // for.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

void File::touch() const { ::futimens(descriptor_, nullptr); }

File::Lock File::try_lock() const {
  // More cluster file systems enforce fcntl's locks across hosts than enforce flock's.
  struct flock whole {};
  whole.l_type = F_WRLCK;
  if (::fcntl(descriptor_, F_OFD_SETLK, &whole) == 0) return Lock::kTaken;
  return errno == EAGAIN || errno == EACCES ? Lock::kHeldElsewhere : Lock::kUnsupported;
}

void File::unlock() const {
  struct flock whole {};
  whole.l_type = F_UNLCK;
  ::fcntl(descriptor_, F_OFD_SETLK, &whole);
}

std::string read_file(const Path& path, std::int64_t limit_bytes) {
  File file = File::open_to_read(path);
  // A regular file is read in one piece. A pipe has no size, so it is read in growing pieces.
  std::error_code no_size;
  const std::uintmax_t size = std::filesystem::file_size(path, no_size);
  const auto limit = static_cast<std::uintmax_t>(limit_bytes);
  std::string content;
  for (std::size_t wanted = no_size ? 4096 : size + 1;; wanted = content.size()) {
    if (content.size() > limit || (!no_size && size > limit)) {
      reject_file(path, fmt::format("is larger than the limit of {} bytes", limit));
    }
    const std::size_t held = content.size();
    // Memory is checked first, since a control group kills a process that exceeds its limit without
    // a message.
    if (wanted > kSurelyFitsBytes && std::cmp_greater(held + wanted, free_memory_bytes()))
      reject_too_large(path);
    content.resize(held + wanted);
    const std::size_t count = file.read(std::as_writable_bytes(std::span(content)).subspan(held));
    content.resize(held + count);
    if (count < wanted && content.size() <= limit) return content;
  }
}

std::string checksum_of_file(const Path& path) {
  File file = File::open_to_read(path);
  Checksum content;
  std::vector<std::byte> piece(1 << 20);
  while (const std::size_t count = file.read(piece)) content.add(std::span(piece).first(count));
  return content.text();
}

std::string first_bytes(const Path& path, std::size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(File::open_to_read(path).read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

void make_folder(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) {
    throw Error(fmt::format("{}: cannot make this folder: {}", path.string(), error.message()));
  }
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
