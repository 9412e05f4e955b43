#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace halay::search {

/// How a search's trials are run and ranked.
struct Rules {
  std::int64_t folds = 1;
  /// Each fold is trained with this many seeds, from `seed` on.
  std::int64_t repeats = 1;
  std::int64_t seed = 0;
  std::int64_t rungs = 1;
  /// Each rung keeps 1 / `factor` of the trials, and trains them `factor` times as long.
  std::int64_t factor = 3;
  bool runs_commands = false;
  /// A command reaches its first rung with this many scores.
  std::int64_t first_rung_scores = 1;
  std::string metric;
  bool maximizes = false;
  /// Whether a tie goes to the lower loss. A search of format 1 leaves a tie to the earlier trial.
  bool breaks_ties = true;

  /// Returns the count of a trial's runs.
  std::int64_t runs() const { return folds * repeats; }
  /// Returns the count of runs that are judged at a rung. A command's first run is judged alone,
  /// since it cannot wait for the others.
  std::int64_t runs_at(std::int64_t divisor) const {
    return runs_commands && divisor > 1 ? 1 : runs();
  }
  std::int64_t fold_of(std::int64_t run) const { return run % folds; }
  std::int64_t seed_of(std::int64_t run) const { return seed + run / folds; }
  /// Returns a text such as "fold 2, repeat 1", or "" if a trial has one run.
  std::string name_of_run(std::int64_t run, char space, const std::string& between) const {
    std::string fold = folds > 1 ? "fold" + (space + std::to_string(fold_of(run) + 1)) : "";
    if (repeats == 1) return fold;
    return (folds > 1 ? fold + between : "") + "repeat" + space + std::to_string(run / folds + 1);
  }
  bool is_better(double score, double other) const {
    return maximizes ? score > other : score < other;
  }

  /// Returns how many times as long as the first rung this one is. Rungs count from 0.
  std::int64_t length_of(std::int64_t rung) const {
    return rung > 0 ? factor * length_of(rung - 1) : 1;
  }
  std::int64_t divisor_of(std::int64_t rung) const { return length_of(rungs - 1 - rung); }
};

/// A rung of asynchronous halving, as one trial meets it.
struct Rung {
  std::int64_t divisor = 1;
  /// A command reaches the rung with this many scores.
  std::int64_t scores = 0;
  /// The trial is stopped if its score is worse than this.
  std::optional<double> threshold;

  bool lets_pass(double score, const Rules& rules) const {
    return !threshold || !rules.is_better(*threshold, score);
  }
};

/// One piece of work, which takes one run of a trial up to 1 / `divisor` of its steps.
struct Task {
  /// The index of the trial in the study.
  std::int64_t trial = 0;
  std::int64_t run = 0;
  std::int64_t divisor = 1;
  /// A command's task always has the divisor 1, and passes these rungs on its way.
  std::vector<Rung> rungs;
};

struct TaskResult {
  /// If the task has failed, this says why.
  std::string error;
  /// These are the scores on the fold's validation part.
  double loss = 0;
  double accuracy = 0;
  /// The samples trained on since the trial's start.
  std::int64_t samples = 0;
  double seconds = 0;
  /// The other metrics, by their names. Results of release 0.1 have none.
  std::map<std::string, double> figures;
  /// For a command: the step of its latest score, and the count of its scores.
  std::int64_t step = 0;
  std::int64_t scores = 0;
  /// Asynchronous halving stores here whether the trial has passed this rung.
  std::optional<bool> goes_on;

  /// Returns NaN if the result lacks this metric.
  double by(const std::string& metric) const {
    if (metric == "loss" || metric == "accuracy") return metric == "loss" ? loss : accuracy;
    return figures.contains(metric) ? figures.at(metric) : NAN;
  }
};

// The journal stores results as JSON, and tasks pass between ranks in that form.
void to_json(nlohmann::json& record, const TaskResult& result);
void from_json(const nlohmann::json& record, TaskResult& result);
void to_json(nlohmann::json& record, const Task& task);
void from_json(const nlohmann::json& record, Task& task);

}  // namespace halay::search
