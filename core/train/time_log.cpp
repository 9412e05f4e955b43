#include "core/train/time_log.h"

#include <algorithm>
#include <functional>

#include "core/base/log.h"
#include "core/base/text.h"

namespace halay {
namespace {

constexpr Seconds kLogInterval{10};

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
  // Short epochs get one line for several.
  const bool is_due = report.is_last || since_logged_.elapsed() > kLogInterval;
  if (is_due) since_logged_.restart();
  const Seconds data = batches_.waited();
  // The host cannot tell a GPU's compute from its wait for NCCL.
  if (optimizer_.lag() > 0) {
    if (!is_due) return;
    return log::info(fmt::format(
        "epoch {}, time so far: data {:.0f}%, and the rest in compute or waiting on the GPU",
        report.epoch, 100 * data / stepping_));
  }

  const Seconds waiting = optimizer_.waited();
  const TimeSplit total{data.count(), (stepping_ - data - waiting).count(), waiting.count()};
  std::vector<TimeSplit> splits(group_.size(),
                                {total.data - recorded_.data, total.compute - recorded_.compute,
                                 total.waiting - recorded_.waiting});
  recorded_ = total;
  group_.allgather(view_of(std::as_writable_bytes(std::span(splits))));
  if (records_ != nullptr) records_->note_times(report.step, splits);

  unlogged_.resize(splits.size());
  std::transform(splits.begin(), splits.end(), unlogged_.begin(), unlogged_.begin(), std::plus());
  if (!is_due) return;
  log::info(fmt::format("up to epoch {}, time: {}", report.epoch,
                        describe(std::exchange(unlogged_, {}), group_)));
}

}  // namespace halay
