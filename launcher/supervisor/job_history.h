#pragma once

#include <set>

#include "halay/base/path.h"
#include "launcher/supervisor/options.h"

namespace halay::supervisor {

/// Records what each launch of a job must know about the earlier ones, and passes it to the ranks
/// through this process's environment. If SLURM may requeue the job, the history is also kept in a
/// folder until the job has ended.
class JobHistory {
 public:
  explicit JobHistory(const Options& options);

  /// Records an event that a rank has reported about a folder.
  void add_event(const std::string& event);

  /// Records a stop, and returns how many consecutive stops have saved nothing, including this one.
  int count_stop(bool has_saved);

  /// Deletes the stored history. Call it when the job will not be requeued.
  void remove_files() const;

 private:
  void publish() const;

  /// This is empty unless the job runs under SLURM with --requeue.
  Path folder_;
  std::set<std::string> events_;
  int unsaved_stops_ = 0;
};

/// Returns the SLURM job's id in the form that scontrol takes. In an array it names only this task,
/// since the array's own id would mean all tasks.
std::optional<std::string> slurm_job();

}  // namespace halay::supervisor
