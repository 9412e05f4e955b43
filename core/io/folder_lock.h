#pragma once

#include <future>
#include <string>
#include <thread>

#include "core/base/files.h"

namespace halay {

/// Keeps other jobs out of a folder while it lives.
///
/// A cluster's file system may have no locks, or locks that hold on one host only. So the lock file
/// also names its owner, who touches it every second to show other hosts that it lives.
class FolderLock {
 public:
  static constexpr const char* kName = ".lock";

  /// Throws InputError if another job has the folder, or if it cannot be written.
  explicit FolderLock(Path folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  /// Writes the owner's name, in case a full disk kept the constructor from doing so.
  void sign();

  /// Throws Error if another job has taken the folder, as it may after this one was frozen.
  void require_held() const;

 private:
  std::string owner() const;
  bool owner_lives(bool locks_work) const;
  void acquire();

  Path folder_;
  Path path_;
  File file_;
  std::string own_record_;
  bool is_signed_ = false;
  std::promise<void> released_;
  std::thread toucher_;
};

}  // namespace halay
