#include "core/io/atomic_file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <random>

#include "core/base/checksum.h"
#include "core/base/environment.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

namespace fs = std::filesystem;

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// Returns whether `link` is one like /dev/fd/3, which refers to an open file and not to a name.
bool is_descriptor(const Path& link) {
  struct statfs system {};
  return statfs(folder_of(link).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// Follows a chain of symbolic links to its end, whether or not a file exists there.
Path target_of(Path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int links = 0; fs::is_symlink(path, ignored) && !is_descriptor(path); ++links) {
    if (links == kMostLinks) throw Error(path.string() + ": cannot write: its links form a loop");
    path = folder_of(path) / fs::read_symlink(path);
  }
  return path;
}

/// Returns the prefix of the names of the partial files that this host's writers make for `target`.
std::string partial_prefix(const Path& target) {
  const std::string host = host_name();
  // The name is shortened so that it stays below 255 bytes once the suffix is added.
  return fmt::format("{}.{:.8}", target.filename().string().substr(0, 200),
                     Checksum().add(std::as_bytes(std::span(host))).text());
}

/// Removes the partial files of dead writers. A live writer holds a lock on its file, but other
/// hosts may not see that lock, so only this host's files are considered.
void remove_own_hosts_leftovers(const Path& target) {
  const std::string prefix = partial_prefix(target);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_of(target), ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(prefix) || !name.ends_with(AtomicFile::kPartialSuffix)) continue;
    try {
      // An empty file is kept, because its writer may have just created it and not yet locked it.
      if (entry.file_size(ignored) > 0 &&
          File::open_to_append(entry.path()).try_lock() == File::Lock::kTaken)
        fs::remove(entry.path(), ignored);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the file belongs to another user.
    }
  }
}

}  // namespace

std::optional<File> open_if_stream(const Path& path) {
  if (path == "-") return File::standard_output();
  const Path target = target_of(path);
  std::error_code ignored;
  if (fs::is_symlink(target, ignored) && fs::equivalent(target, "/proc/self/fd/1", ignored))
    return File::standard_output();
  if (fs::is_symlink(target, ignored) || fs::is_other(target, ignored))
    return File::open_to_append(target);
  return std::nullopt;
}

AtomicFile::AtomicFile(const Path& path) : target_(target_of(path)), file_(open_if_stream(path)) {
  if (file_) return;
  remove_own_hosts_leftovers(target_);
  const Path partial = folder_of(target_) / fmt::format("{}{:08x}{}", partial_prefix(target_),
                                                        std::random_device()(), kPartialSuffix);
  file_ = File::create_to_replace(partial, target_);
  partial_ = partial;
  file_->try_lock();
}

AtomicFile::~AtomicFile() {
  if (std::error_code ignored; !partial_.empty()) fs::remove(partial_, ignored);
}

void AtomicFile::commit() {
  if (partial_.empty()) return;
  file_->sync();
  std::error_code error;
  fs::rename(partial_, target_, error);
  if (error) throw Error(fmt::format("{}: cannot write: {}", target_.string(), error.message()));
  partial_.clear();
  // The rename is durable only once the folder has been synced.
  File::open_to_read(folder_of(target_)).sync();
}

void replace_file(const Path& path, std::string_view content) {
  AtomicFile file(path);
  file.content().write(content);
  file.commit();
}

void remove_partial_files(const Path& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(AtomicFile::kPartialSuffix) &&
        name.find(".safetensors.") != std::string::npos)
      fs::remove(entry.path(), ignored);
  }
}

}  // namespace halay
