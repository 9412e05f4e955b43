#pragma once

#include <string>
#include <vector>

#include "halay/base/range.h"
#include "launcher/report/run_record.h"

namespace halay::report {

/// The contents of a search folder, in the form that a report shows.
struct SearchRecord {
  /// The first column has the trial's number.
  static constexpr std::size_t kStatusColumn = 1;
  static constexpr std::size_t kScoreColumn = 2;

  RunStatus status;
  std::string name;
  std::string metric = "score";
  std::vector<std::string> columns;
  /// The indices of the columns that hold settings.
  Range settings;
  /// One row for each trial, best first, with a cell for each of `columns`.
  std::vector<std::vector<std::string>> trials;
  /// The first runs of the best trials, best first.
  std::vector<RunRecord> runs;
  /// The seconds that the search had taken, and its best score by then.
  std::vector<std::pair<double, double>> progress;

  /// Returns the score of the trial at this place, if it has one.
  std::optional<double> score_of(std::size_t place) const;
};

// The search may still be going. Both readers throw InputError if its trials.csv is damaged.

/// Reads only the metric and the table of trials.
SearchRecord read_leaderboard_of(const Path& folder);
SearchRecord read_search(const RunStatus& status);

}  // namespace halay::report
