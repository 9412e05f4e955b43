#pragma once

#include <vector>

#include "core/train/run_records.h"
#include "halay/data/batch.h"
#include "halay/parallel/distributed_optimizer.h"

namespace halay {

/// Records and logs where the ranks' time goes, and names a straggler. Every rank must have one.
class TimeLog final : public Callback {
 public:
  /// `records` may be null. All arguments outlive this object.
  TimeLog(const BatchSource& batches, const DistributedOptimizer& optimizer, Communicator& group,
          RunRecords* records)
      : batches_(batches), optimizer_(optimizer), group_(group), records_(records) {}

  void on_step(const StepReport& report, TrainerRequests& requests) override {
    stepping_ += Seconds(report.seconds);
    requests.pause = requests.pause || is_due();
  }

  void on_epoch_end(const EpochReport& report) override;
  /// Gives the times within an epoch: soon after the start, and then ever less often.
  void on_pause(std::int64_t step) override;

 private:
  bool is_due() const { return stepping_ - noted_ > interval_; }
  /// Records the times since the last such call. If `logs` is set, it also logs those since the
  /// last line, which then ends at `place`, such as "epoch 3". Collective.
  void note(std::int64_t step, const std::string& place, bool logs);

  const BatchSource& batches_;
  const DistributedOptimizer& optimizer_;
  Communicator& group_;
  RunRecords* records_;
  Seconds stepping_{};
  /// The value of `stepping_` when the times were last noted.
  Seconds noted_{};
  Seconds interval_{2};
  TimeSplit recorded_;
  /// Each rank's time since the last line of the log.
  std::vector<TimeSplit> unlogged_;
  Stopwatch since_logged_;
};

}  // namespace halay
