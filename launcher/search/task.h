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
  /// If this is above 0, the trials are commands, and this many scores make their first rung.
  std::int64_t first_rung_scores = 0;
  std::string metric;
  bool maximizes = false;
  /// Whether a tie goes to the lower loss. A search of format 1 leaves a tie to the earlier trial.
  bool breaks_ties = true;

  bool runs_commands() const { return first_rung_scores > 0; }
  /// Returns the count of a trial's runs.
  std::int64_t runs() const { return folds * repeats; }
  std::int64_t fold_of(std::int64_t run) const { return run % folds; }
  std::int64_t seed_of(std::int64_t run) const { return seed + run / folds; }
  /// Returns a text such as "fold 2, seed 1", or "" if a trial has one run.
  std::string name_of_run(std::int64_t run, char space, const std::string& between) const {
    const std::string fold = folds > 1 ? "fold" + (space + std::to_string(fold_of(run) + 1)) : "";
    if (repeats == 1) return fold;
    return (folds > 1 ? fold + between : "") + "seed" + space + std::to_string(seed_of(run));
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

/// A rung at which a command is judged while it runs.
struct Rung {
  std::int64_t divisor = 1;
  /// The command reaches the rung with this many scores.
  std::int64_t scores = 0;
  /// It is stopped if its score is worse than this.
  std::optional<double> threshold;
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
  /// Whether asynchronous halving has let the trial pass this rung.
  bool goes_on = false;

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
