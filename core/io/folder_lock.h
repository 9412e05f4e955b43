#pragma once

#include <unistd.h>

#include <memory>
#include <string>

#include "core/base/files.h"
#include "core/base/repeater.h"
#include "halay/base/errors.h"

namespace halay {

/// Keeps other jobs out of a folder while it lives.
///
/// A cluster's file system may have no locks, or locks that hold on one host only. So the lock file
/// also names its owner, who touches it every second to show other hosts that it lives.
class FolderLock {
 public:
  static constexpr const char* kName = ".lock";

  struct Taken : InputError {
    explicit Taken(const Path& folder)
        : InputError(folder.string() + ": another job is using this --out") {}
  };

  /// Throws Taken if another job has the folder, and InputError if it cannot be written.
  explicit FolderLock(Path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// Writes the owner's name, in case a full disk kept the constructor from doing so.
  void sign();

  /// Throws Error if another job has taken the folder, as it may after this one was frozen.
  void require_held() const;

  /// Leaves the owner's name in the file when the lock is released, for the job's survivors.
  void stay_signed() { stays_signed_ = true; }

  /// Returns the text that names this owner in the lock file.
  const std::string& record() const { return own_record_; }
  /// Returns whether the lock of `folder` names the owner whose `record` this is.
  static bool is_signed_by(const Path& folder, const std::string& record);
  /// Returns whether a living process holds `folder`. It takes no lock, so it disturbs no job. For
  /// an owner on another host it may watch the file for some seconds.
  static bool is_held(const Path& folder);
  /// Removes that owner's name, so that the next job need not wait to see whether it lives.
  static void unsign(const Path& folder, const std::string& record);

 private:
  void acquire();

  Path folder_;
  Path path_;
  File file_;
  std::string own_record_;
  bool is_signed_ = false;
  bool stays_signed_ = false;
  pid_t process_ = getpid();
  std::unique_ptr<Repeater> toucher_;
};

}  // namespace halay
