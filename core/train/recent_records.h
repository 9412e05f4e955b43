#pragma once

#include <deque>
#include <string>
#include <variant>

#include "halay/base/clock.h"
#include "halay/train/callback.h"

namespace halay {

/// A checkpoint that a survivor has saved has the lines of its RecentRecords under this key.
inline constexpr const char* kRecentRecordsKey = "halay.recent_records";

/// Keeps the latest records on every rank. Rank 0 may die before it has written a step, and its
/// host may take with it what had not reached the disk.
class RecentRecords final : public Callback {
 public:
  void on_step(const StepReport& report, TrainerRequests& /*requests*/) override { keep(report); }
  void on_evaluation(const EvalReport& report, TrainerRequests& /*requests*/) override;

  /// Returns the records as lines of a run's metrics.
  std::string lines() const;

 private:
  /// A step is formatted only if it is needed.
  using Record = std::variant<StepReport, std::string>;

  void keep(Record record);

  /// Each entry has a record's Unix time, and the record.
  std::deque<std::pair<double, Record>> records_;
};

}  // namespace halay
