#include "core/train/time_split.h"

#include <algorithm>

#include "core/base/text.h"

namespace halay {

std::vector<TimeSplit> gather_splits(Communicator& group, const TimeSplit& own) {
  std::vector<TimeSplit> splits(group.size(), own);
  group.allgather(view_of(std::as_writable_bytes(std::span(splits))));
  return splits;
}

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

}  // namespace halay
