#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/io/folder_lock.h"
#include "launcher/search/task.h"

namespace halay::search {

/// A search's folder, as rank 0 holds it: its lock, and the results so far. It knows a trial by its
/// settings, so a changed space keeps what still applies.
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

  /// A trial's results by their divisor, the shortest task first, and then by their run.
  using Results = std::map<std::int64_t, std::map<std::int64_t, TaskResult>, std::greater<>>;

  const FolderLock& lock() const { return lock_.value(); }

  /// Returns the keys of all trials that have results, in the order of their first result.
  const std::vector<nlohmann::json>& recorded() const { return recorded_; }
  /// Makes the next trial index stand for this key.
  void add_trial(const nlohmann::json& key);
  std::int64_t trials() const { return std::ssize(trials_); }

  const Results& results_of(std::int64_t trial) const { return trials_[trial]->second; }
  /// Returns null if the task has not run.
  const TaskResult* find(const Task& task) const;
  /// The result is on the disk when this returns.
  void record(const Task& task, const TaskResult& result);

  void forget_all();

  /// Returns where a version without trial folders has put its checkpoint after this task.
  Path state_path(const Task& task) const;

 private:
  using ResultsByKey = std::map<std::string, Results>;

  void claim(const nlohmann::json& identity);
  void read_results();
  void keep(const nlohmann::json& unit, const TaskResult& result);
  nlohmann::json unit_of(const Task& task) const;

  Path folder_;
  std::optional<FolderLock> lock_;
  std::optional<File> lines_;
  ResultsByKey results_;
  std::vector<ResultsByKey::iterator> trials_;
  std::vector<nlohmann::json> recorded_;
};

}  // namespace halay::search
