#pragma once

#include <set>

#include "halay/base/path.h"
#include "launcher/supervisor/options.h"

namespace halay::supervisor {

/// What a job's launches must know of the ones before. It puts that in this process's environment.
/// A job that SLURM may requeue also keeps it in a folder, which lasts until the job has ended.
class JobHistory {
 public:
  explicit JobHistory(const Options& options);

  /// Takes a rank's event about a folder.
  void add_event(const std::string& event);

  /// Returns how many stops in a row have saved nothing, this one included.
  int count_stop(bool has_saved);

  /// For a job that will not be requeued.
  void remove_files() const;

 private:
  void publish() const;

  /// Empty outside SLURM.
  Path folder_;
  std::set<std::string> events_;
  int unsaved_stops_ = 0;
};

/// As scontrol takes it. An array's own id would mean all of its tasks.
std::optional<std::string> slurm_job();

}  // namespace halay::supervisor
