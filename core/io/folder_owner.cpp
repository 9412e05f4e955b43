#include "core/io/folder_owner.h"

#include <fstream>

#include "core/base/environment.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/io/atomic_file.h"

namespace halay {
namespace {

std::string job_id() { return environment_text("HALAY_JOB_ID").value_or("-"); }

std::string owner_of(const Path& folder) {
  std::string id;
  std::getline(std::ifstream(folder / kFolderOwnerFile), id);
  return id;
}

std::string event_for(std::string_view kind, const Path& folder) {
  return supervision::about(kind, folder.lexically_normal().native());
}

}  // namespace

void require_jobs_own_folder(const Path& folder, bool has_results) {
  const auto happened = [&](std::string_view kind) {
    return supervision::happened_earlier(event_for(kind, folder));
  };
  const bool lost =
      !has_results && (happened(supervision::kSaved) || happened(supervision::kResumed));
  const bool foreign =
      has_results && happened(supervision::kClaimed) && owner_of(folder) != job_id();
  if (!lost && !foreign) return;
  reject_file(folder, fmt::format("on {}, this {}; put --out on a file system that all hosts share",
                                  host_name(),
                                  lost ? "lacks what the job has saved on another host"
                                       : "holds another job's results, and not this one's"));
}

void claim_folder(const Path& folder) {
  if (!environment_text(supervision::kMarkVariable)) return;
  if (owner_of(folder) != job_id()) replace_file(folder / kFolderOwnerFile, job_id() + '\n');
  supervision::report(event_for(supervision::kClaimed, folder));
}

void report_resumed(const Path& folder) {
  supervision::report(event_for(supervision::kResumed, folder));
}

void report_saved(const Path& folder) {
  supervision::report(event_for(supervision::kSaved, folder));
}

}  // namespace halay
