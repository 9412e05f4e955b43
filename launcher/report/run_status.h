#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/train/run_history.h"

namespace halay::report {

/// How a run or a search stands. The steps of a search are its trials that have ended.
struct RunStatus {
  Path path;
  bool is_search = false;
  RunState state = RunState::kStopped;
  /// Why it has failed or diverged.
  std::string error;
  std::int64_t step = 0;
  /// This is 0 if it is not known.
  std::int64_t last_step = 0;
  /// A run's score is that of its latest evaluation, or else its latest training loss. That of a
  /// search is the best so far.
  std::string metric;
  std::optional<double> score;
  std::optional<Seconds> time_left;
};

/// Takes no lock, and reads little of a long run. A job that another host has run and not ended is
/// watched for some seconds, to see whether it lives.
std::vector<RunStatus> read_statuses(const std::vector<Path>& folders);

}  // namespace halay::report
