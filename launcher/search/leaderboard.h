#pragma once

#include <string>
#include <vector>

#include "launcher/search/standings.h"
#include "launcher/search/study.h"

namespace halay::search {

/// Returns a text such as "trial 3 (lr 0.01, width 64)".
std::string name_of(const Study& study, std::int64_t trial);

/// Formats the trials' statuses as a table, as CSV and as JSON. The study outlives it,
/// and must not grow meanwhile.
class Leaderboard {
 public:
  Leaderboard(const Study& study, Rules rules);

  nlohmann::ordered_json to_json(const TrialStatus& status) const;
  std::string to_csv(const std::vector<TrialStatus>& statuses) const;
  /// Returns the best trials as a table for the terminal.
  std::string to_table(const std::vector<TrialStatus>& statuses) const;

 private:
  /// Returns a value for each of `keys_`, which is null where the trial kept the default.
  std::vector<nlohmann::json> values_of(std::int64_t trial) const;

  const std::vector<Study::Entry>& trials_;
  Rules rules_;
  /// The keys that any launch has searched.
  std::vector<std::string> keys_;
};

}  // namespace halay::search
