#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/train/run_records.h"
#include "halay/base/path.h"
#include "launcher/report/curve.h"
#include "launcher/report/run_status.h"

namespace halay::report {

/// The contents of a run folder, in the form that a report shows.
struct RunRecord {
  struct Evaluation {
    std::int64_t step = 0;
    std::optional<double> loss;
    std::optional<double> accuracy;
    std::optional<double> perplexity;
    Figures figures;
    std::vector<PartScore> parts;

    std::optional<double> by(Metric which) const {
      if (which <= Metric::kAccuracy) return which == Metric::kLoss ? loss : accuracy;
      return figures.contains(which) ? std::optional(figures.at(which)) : std::nullopt;
    }
  };
  struct Launch {
    /// The last step that was finished before this launch.
    std::int64_t step = 0;
    double unix_time = 0;
    /// The number of this restart under `halay run`, or 0 if the launch was not a restart.
    std::int64_t restart = 0;
    std::string device;
    /// The host of each rank.
    std::vector<std::string> hosts;
    /// This is 0 if it is not known.
    double samples_per_step = 0;
    /// Where the records before this launch end.
    Place place{};
  };
  /// What one rank of an asynchronous run has done in the recorded steps.
  struct Worker {
    std::int64_t steps = 0;
    double staleness_sum = 0;
    double most_staleness = 0;
  };
  struct Confusion {
    std::int64_t step = 0;
    std::vector<std::string> classes;
    /// A row-major matrix, with a row for each label and a column for each prediction.
    std::vector<double> counts;
  };

  RunStatus status;
  std::string name;
  std::string model;
  std::map<std::string, std::string> settings;

  std::int64_t steps = 0;
  std::int64_t epoch = 0;
  Curve loss;
  Curve accuracy;
  Curve perplexity;
  /// These curves follow the split that is evaluated after each epoch: the validation split
  /// if there is one, and otherwise the test split.
  Curve test_loss;
  Curve test_accuracy;
  Curve test_perplexity;
  std::map<Metric, Curve> test_figures;
  bool has_validation = false;
  Curve throughput;
  Curve token_throughput;
  Curve rate;
  Curve gradient_norm;
  Curve staleness;
  /// A script's figures under its own names: those of its steps, and those of its evaluations.
  std::map<std::string, std::pair<Curve, Curve>> own_figures;
  Evaluation latest;
  /// The test score at the end of a run that also has a validation split.
  std::optional<Evaluation> final_test;
  /// The latest launch's --metric, or empty if it recorded none.
  std::string metric;
  Evaluation best;

  std::vector<Launch> launches;
  /// Each rank's times, summed over the latest launches whose hosts were `timed_hosts`.
  std::vector<TimeSplit> times;
  std::vector<std::string> timed_hosts;
  std::map<std::int64_t, Worker> workers;
  Confusion confusion;

  /// Returns whether the loss has diverged, or has grown far beyond its first value.
  bool has_exploded() const;
  /// Returns the curve of the evaluations by the metric with this name, or null.
  const Curve* evaluations_by(const std::string& figure) const;

  /// Returns the metric that chooses the best of scores like this one.
  Metric ranks_by(const Evaluation& score) const {
    const Metric chosen = metric_named(metric).value_or(Metric::kAccuracy);
    return score.by(chosen) ? chosen : Metric::kLoss;
  }
};

/// Reads without a lock, so the run may still be going. Damaged records are skipped with a warning.
RunRecord read_run(const RunStatus& status);

}  // namespace halay::report
