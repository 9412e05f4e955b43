#pragma once

#include <optional>

#include "core/train/run_records.h"

namespace halay {

/// Writes a run folder's records for a program that trains without a Trainer. The folder is locked
/// until `end`.
class ScriptRecords {
 public:
  /// `settings` is a JSON object. The records go on after `launch.step`. Throws InputError if the
  /// folder holds anything else that would be overwritten, or if another job is using it.
  ScriptRecords(const Path& folder, const std::string& model, const std::string& settings,
                const RunHistory::Launch& launch);

  /// Guards the records in `folder` against a launch from `step`, which may be another run's. One
  /// from step 0 is refused with an InputError if the run there has finished or has other settings.
  /// Unless the launch is plainly a resume, records that it would drop are first copied aside.
  static void guard_earlier_run(const Path& folder, const std::string& model,
                                const std::string& settings, std::int64_t step);

  /// Appends a line of the metrics. Its step may lie before the last one only in the first call,
  /// which then drops the records that the program is repeating.
  void write(nlohmann::ordered_json record);
  /// Records the launch's end, and releases the folder. No call may follow.
  void end(RunState state, const std::string& error = "");

 private:
  std::optional<FolderLock> lock_;
  std::optional<RunRecords> records_;
  std::int64_t step_;
  std::int64_t last_step_;
  /// The step of this launch's first record, and the time since.
  std::optional<std::pair<std::int64_t, Stopwatch>> first_;
};

}  // namespace halay
