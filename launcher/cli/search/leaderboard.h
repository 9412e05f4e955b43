#pragma once

#include <string>
#include <vector>

#include "core/train/metrics.h"
#include "launcher/cli/search/space.h"
#include "launcher/cli/search/tournament.h"

namespace halay::cli {

/// A search's standings, in the forms that people and programs read. The space and its candidates
/// outlive it.
class Leaderboard {
 public:
  Leaderboard(const Space& space, const std::vector<Candidate>& candidates,
              const Tournament::Rules& rules)
      : space_(space), candidates_(candidates), rules_(rules) {}

  /// The searched keys and a trial's values, as they are written.
  nlohmann::ordered_json settings_of(std::int64_t trial) const;
  /// "trial 3 (lr 0.01, width 64)".
  std::string name_of(std::int64_t trial) const;
  const char* metric_name() const { return halay::name_of(rules_.metric); }

  nlohmann::ordered_json to_json(const Standing& standing) const;
  std::string to_csv(const std::vector<Standing>& standings) const;
  /// The first of them, in columns.
  std::string to_table(const std::vector<Standing>& standings) const;

 private:
  const Space& space_;
  const std::vector<Candidate>& candidates_;
  Tournament::Rules rules_;
};

nlohmann::json json_of(const FlagValue& value);

}  // namespace halay::cli
