#include "core/train/time_log.h"

#include <algorithm>
#include <array>
#include <functional>

#include "core/base/log.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr Seconds kLogInterval{10};
constexpr Seconds kLongestInterval{300};

/// Describes the ranks' mean shares of time, and the rank that holds the others up, if one does.
std::string describe(const std::vector<TimeSplit>& splits, const Communicator& group) {
  TimeSplit sum;
  std::vector<double> busy;
  for (const TimeSplit& split : splits) {
    sum = sum + split;
    busy.push_back(split.busy());
  }
  const double percent = 100 / (sum.busy() + sum.waiting);
  std::string shares =
      fmt::format("data {:.0f}%, compute {:.0f}%, waiting {:.0f}%", sum.data * percent,
                  sum.compute * percent, sum.waiting * percent);
  if (splits.size() == 1) return shares;

  constexpr double kStraggles = 1.1;
  constexpr double kNoiseSeconds = 0.1;
  const auto slowest = static_cast<int>(std::max_element(busy.begin(), busy.end()) - busy.begin());
  std::sort(busy.begin(), busy.end());
  const double median = busy[(busy.size() - 1) / 2];
  const double ratio = busy.back() / median;
  const bool straggles = ratio >= kStraggles && busy.back() - median >= kNoiseSeconds;
  return fmt::format("{}; {} rank {} on {}, busy {:.0f}% longer than the median", shares,
                     straggles ? "straggler:" : "no straggler: the slowest is", slowest,
                     group.host_of(slowest), 100 * (ratio - 1));
}

}  // namespace

void TimeLog::on_epoch_end(const EpochReport& report) {
  if (stepping_ == Seconds()) return;  // A resume may end an epoch before its first step.
  // Short epochs get one line for several.
  note(report.step, fmt::format("epoch {}", report.epoch),
       report.is_last || since_logged_.elapsed() > kLogInterval);
}

void TimeLog::on_pause(std::int64_t step) {
  std::array any_is_due{is_due()};
  group_.allreduce(view_of(any_is_due), ReduceOp::kMax);
  if (!any_is_due[0]) return;
  interval_ = std::min(2 * interval_, kLongestInterval);
  note(step, fmt::format("step {}", step), true);
}

void TimeLog::note(std::int64_t step, const std::string& place, bool logs) {
  noted_ = stepping_;
  if (logs) since_logged_.restart();
  const Seconds data = batches_.waited();
  // The host cannot tell a GPU's compute from its wait for NCCL.
  if (optimizer_.lag() > 0) {
    if (!logs) return;
    return log::info(
        fmt::format("{}, time so far: data {:.0f}%, and the rest in compute or waiting on the GPU",
                    place, 100 * data / stepping_));
  }

  const Seconds waiting = optimizer_.waited();
  const TimeSplit total{data.count(), (stepping_ - data - waiting).count(), waiting.count()};
  std::vector<TimeSplit> splits(group_.size(),
                                {total.data - recorded_.data, total.compute - recorded_.compute,
                                 total.waiting - recorded_.waiting});
  recorded_ = total;
  group_.allgather(view_of(std::as_writable_bytes(std::span(splits))));
  if (records_ != nullptr) records_->note_times(step, splits);

  unlogged_.resize(splits.size());
  std::transform(splits.begin(), splits.end(), unlogged_.begin(), unlogged_.begin(), std::plus());
  if (!logs) return;
  log::info(
      fmt::format("up to {}, time: {}", place, describe(std::exchange(unlogged_, {}), group_)));
}

}  // namespace halay
