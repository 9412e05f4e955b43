#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/io/folder_lock.h"
#include "launcher/search/fold_task.h"

namespace halay::search {

/// A search's folder, as rank 0 holds it: the results so far, and the states that halving goes on
/// from. It knows a trial by its settings, so a changed space keeps what still applies.
class Journal {
 public:
  /// What a launch takes over from the earlier ones.
  struct Start {
    std::int64_t format = 0;
    /// The columns that the very first trial dropped. The remaining ones decide every trial's
    /// splits.
    std::optional<std::string> drop_columns;
    std::optional<std::string> metric;
  };
  static Start start_of(const Path& folder);

  /// `identity` is a JSON object of all that every trial depends on. Throws InputError if the
  /// folder holds anything else.
  Journal(Path folder, const nlohmann::json& identity);

  /// Returns the settings of all trials that have results, in the order of their first result.
  const std::vector<nlohmann::json>& recorded() const { return recorded_; }
  /// Sets the settings that a task's `trial` stands for.
  void set_trials(std::vector<nlohmann::json> trials) { trials_ = std::move(trials); }
  /// Returns the divisors of the tasks that a trial has results for, the shortest task first.
  std::vector<std::int64_t> divisors_of(std::int64_t trial) const;

  /// Returns null if the task has not run.
  const TaskResult* find(const FoldTask& task) const;
  /// The result is on the disk when this returns. `state` may be empty.
  void record(const FoldTask& task, const TaskResult& result, const std::string& state);

  /// Returns "" if the state is missing or damaged. The next task then starts afresh, and still
  /// reaches the same result.
  std::string state_after(const FoldTask& task) const;
  void drop_state(const FoldTask& task) const;
  void drop_all_states() const;

 private:
  void claim(const nlohmann::json& identity);
  void read_results();
  void keep(const nlohmann::json& task, const TaskResult& result);
  nlohmann::json key_of(const FoldTask& task) const;
  Path state_path(const FoldTask& task) const;

  Path folder_;
  std::vector<nlohmann::json> trials_;
  std::optional<FolderLock> lock_;
  std::optional<File> lines_;
  std::map<std::string, TaskResult> results_;
  std::vector<nlohmann::json> recorded_;
  /// The keys are the trials' settings.
  std::map<std::string, std::set<std::int64_t>> divisors_;
};

}  // namespace halay::search
