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

  /// Writes the owner's name, if a full disk has kept the constructor from it.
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

/// Under `halay run`, throws InputError unless `folder` is the one that the job's earlier launches
/// wrote to, as it is not on a host with a disk of its own. `has_results` tells whether it holds
/// anything to resume from.
void require_jobs_own_folder(const Path& folder, bool has_results);

/// Marks `folder` as this job's, for `require_jobs_own_folder`.
void claim_folder(const Path& folder);

/// These note that the folder holds something that the job must not lose: its own, or earlier work.
void report_saved(const Path& folder);
void report_resumed(const Path& folder);

}  // namespace halay
