#pragma once

#include <string>
#include <vector>

#include "core/train/metrics.h"
#include "launcher/search/halving_scheduler.h"
#include "launcher/search/study.h"

namespace halay::search {

/// A search's statuses, in the forms that people and programs read. The study outlives it.
class Leaderboard {
 public:
  Leaderboard(const Study& study, const HalvingScheduler::Rules& rules);

  /// "trial 3 (lr 0.01, width 64)".
  std::string name_of(std::int64_t trial) const;
  const char* metric_name() const { return halay::name_of(rules_.metric); }

  nlohmann::ordered_json to_json(const TrialStatus& status) const;
  std::string to_csv(const std::vector<TrialStatus>& statuses) const;
  /// The first of them, in columns.
  std::string to_table(const std::vector<TrialStatus>& statuses) const;

 private:
  /// For each of `keys_`, or null where the trial left it at its default.
  std::vector<nlohmann::json> values_of(std::int64_t trial) const;

  const std::vector<Study::Entry>& trials_;
  HalvingScheduler::Rules rules_;
  /// All that any launch has searched.
  std::vector<std::string> keys_;
};

}  // namespace halay::search
