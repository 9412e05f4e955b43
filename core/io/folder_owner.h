#pragma once

#include "halay/base/path.h"

namespace halay {

// When `halay run` restarts a job, rank 0 may land on a host where --out is another folder of the
// same name. These functions let the job notice that, so that it does not start over.

/// This file holds the id of the last job that used the folder.
inline constexpr const char* kFolderOwnerFile = ".job";

/// Throws InputError unless `folder` is the one that the job's earlier launches wrote to.
/// `has_results` says whether it holds anything to resume from.
void require_jobs_own_folder(const Path& folder, bool has_results);

/// Marks `folder` as this job's.
void claim_folder(const Path& folder);

/// These tell `halay run` that the folder holds work that the job must not lose.
void report_saved(const Path& folder);
void report_resumed(const Path& folder);

}  // namespace halay
