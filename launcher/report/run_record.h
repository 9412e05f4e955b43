#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/train/time_split.h"
#include "halay/base/path.h"
#include "launcher/report/curve.h"

namespace halay::report {

/// What a run folder says, in the form that a report shows it.
struct RunRecord {
  struct Evaluation {
    std::int64_t step = 0;
    std::optional<double> loss;
    std::optional<double> accuracy;
  };
  struct Launch {
    /// The last one before it.
    std::int64_t step = 0;
    std::int64_t unix_time = 0;
    /// Which of `halay run`'s restarts it was, or 0.
    std::int64_t restart = 0;
    std::string device;
    /// By rank.
    std::vector<std::string> hosts;
  };
  struct Confusion {
    std::int64_t step = 0;
    std::vector<std::string> classes;
    /// By label, then by prediction.
    std::vector<double> counts;
  };

  std::string name;
  std::string model;
  std::map<std::string, std::string> settings;

  std::int64_t steps = 0;
  std::int64_t epoch = 0;
  Curve loss;
  Curve accuracy;
  /// Of the split that is scored after each epoch.
  Curve test_loss;
  Curve test_accuracy;
  bool has_validation = false;
  Curve throughput;
  Curve rate;
  Evaluation latest;
  /// Beside a validation split: the one score at the end.
  std::optional<Evaluation> final_test;
  /// As the latest launch had it, or empty.
  std::string metric;
  Evaluation best;

  std::vector<Launch> launches;
  /// By rank, over the latest launches that had one layout of hosts, which `timed_hosts` gives.
  std::vector<TimeSplit> times;
  std::vector<std::string> timed_hosts;
  Confusion confusion;

  bool ranks_by_accuracy(const Evaluation& score) const {
    return score.accuracy && metric != "loss";
  }
};

bool holds_run(const Path& folder);

/// Takes no lock, and the run may still be going. What is damaged is passed over with a warning.
RunRecord read_run(const Path& folder);

}  // namespace halay::report
