#pragma once

#include <string>
#include <vector>

#include "core/io/event_file.h"
#include "core/io/folder_lock.h"
#include "core/train/run_history.h"

namespace halay {

/// Where a rank's time went during some steps, in seconds.
struct TimeSplit {
  double data = 0;
  double compute = 0;
  /// The time in collectives, which includes waiting for slower ranks.
  double waiting = 0;

  TimeSplit operator+(const TimeSplit& other) const {
    return {data + other.data, compute + other.compute, waiting + other.waiting};
  }
  double busy() const { return data + compute; }
};

/// Writes a run's metrics, history and TensorBoard events on rank 0.
class RunRecords final : public Callback {
 public:
  /// Continues the records after `last`. If `log_every` is above 0, only every Nth step is
  /// recorded. `lock` outlives this object.
  RunRecords(const Path& run, RecordPlace last, std::int64_t log_every, const FolderLock& lock);

  /// Drops the records after `step`, which a script is about to repeat.
  void rewind(std::int64_t step);

  /// Appends those of the `lines` up to `last` that a lost rank 0 had not yet written.
  void fill_gap(const std::string& lines, RecordPlace last);

  /// Gives TensorBoard the content of run.json.
  void show_settings(const nlohmann::ordered_json& record, std::int64_t step);

  RunHistory& history() { return history_; }
  /// Keeps evaluations before this step from replacing confusion.json, which waits for the disk.
  void skip_confusion_before(std::int64_t step) { first_confusion_ = step; }
  void set_class_names(const std::vector<std::string>& names) { class_names_ = names; }

  /// `splits` has each rank's time since the last such call.
  void note_times(std::int64_t step, const std::vector<TimeSplit>& splits);

  void append(const EvalReport& report);
  /// Appends a line of the metrics. It gets the present time, unless it has one.
  void write(nlohmann::ordered_json record);

  /// Puts the metrics on the disk. Throws Error if the folder is no longer this job's.
  void sync();

  void on_step(const StepReport& report, TrainerRequests& requests) override;
  void on_evaluation(const EvalReport& report, TrainerRequests& /*requests*/) override {
    append(report);
  }

 private:
  bool skips(std::int64_t step) const { return log_every_ > 0 && step % log_every_ != 0; }

  Path run_;
  std::int64_t log_every_;
  const FolderLock& lock_;
  Stopwatch since_write_;
  LineFile metrics_;
  RunHistory history_;
  EventFile events_;
  std::vector<std::string> class_names_;
  std::int64_t first_confusion_ = 0;
};

}  // namespace halay
