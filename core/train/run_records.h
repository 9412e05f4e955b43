#pragma once

#include <string>
#include <vector>

#include "core/io/event_file.h"
#include "core/io/folder_lock.h"
#include "core/train/metrics.h"
#include "core/train/time_split.h"
#include "halay/base/clock.h"

namespace halay {

/// All that rank 0 writes into a run folder as training goes, beside the weights.
class RunRecords {
 public:
  /// Continues them after `step`. `lock` outlives them.
  RunRecords(const Path& run, std::int64_t step, const FolderLock& lock);

  /// `hosts` are by rank.
  void note_launch(std::int64_t step, const std::vector<std::string>& hosts,
                   const std::string& device, Metric metric,
                   const std::vector<std::string>& class_names);
  void append(const StepReport& report);
  /// `confusion` is as an Evaluator has it.
  void append(const EvalReport& report, const std::vector<std::int64_t>& confusion);
  /// `splits` are by rank, for the steps since the last such call.
  void note_times(std::int64_t step, const std::vector<TimeSplit>& splits);

  /// Before a save. Throws Error if the folder is no longer this job's.
  void sync();

 private:
  Path run_;
  const FolderLock* lock_;
  Stopwatch since_step_;
  LineFile metrics_;
  LineFile history_;
  EventFile events_;
  std::vector<std::string> class_names_;
};

}  // namespace halay
