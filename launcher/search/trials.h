#pragma once

#include <functional>

#include "halay/base/path.h"
#include "launcher/search/study.h"

namespace halay::search {

/// What a group is told to do.
struct Order {
  Task task;
  /// See Study::Entry.
  nlohmann::ordered_json settings;
  /// The run's name in the log, such as "trial 3, fold 2".
  std::string name;
  /// The run's folder. It is relative to the search's folder until the group's rank 0 has put it
  /// where it can write.
  Path folder;
};

/// What a group reports of its task.
struct Report {
  enum class Kind : std::uint8_t {
    /// A command has passed a rung, and goes on.
    kRung,
    kResult,
    /// The task has stopped on request, with or without new progress saved.
    kSaved,
    kUnsaved,
    /// The search cannot go on, as with a full disk. The result's error says why.
    kError,
    kBadInput
  };

  Kind kind = Kind::kResult;
  /// The result is that at this divisor.
  std::int64_t divisor = 1;
  TaskResult result;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, kind, divisor, result)

/// One kind of trials: halay's own models, or a command. Every rank has one.
class Trials {
 public:
  virtual ~Trials() = default;

  virtual const Space& space() const = 0;
  /// Returns all that decides a trial's result, except what all trials share.
  virtual nlohmann::json key_of(const Candidate& candidate) const = 0;
  /// Throws InputError if no trial could take these values.
  virtual void check(const Candidate& /*candidate*/) const {}

  /// Sets up the groups and the metric of `rules`, and returns the facts that every trial depends
  /// on. `examples` are the trials, or some like those to come. Collective.
  virtual nlohmann::json prepare(const std::vector<Candidate>& examples, Rules& rules) = 0;

  /// Runs a task on this rank's group, and ends early once `stop_requested`. It is called on a
  /// thread of its own. Only the reports of the group's rank 0 count. Collective over the group.
  virtual Report run(const Order& order, const std::function<void(Report)>& report_rung) = 0;

  /// Is called once all tasks have ended. Collective.
  virtual void close() {}

  // Only rank 0 calls the rest.

  /// Checks that the trials can be compared with those in `journal`, and stores what a later launch
  /// needs to train them again.
  virtual void join_study(const Journal& journal, const std::vector<Candidate>& examples) = 0;
  /// Returns whether a stored trial could be trained again, for which its model file must be kept.
  virtual bool can_train(const nlohmann::json& /*key*/) const { return true; }
  /// Returns a trial's cost, in any unit.
  virtual double cost_of(const Candidate& /*candidate*/) const { return 0; }

  struct Winner {
    const Study::Entry& entry;
    /// This is empty if the trial is not of the present space and flags.
    std::optional<Candidate> candidate;
    /// The trial's name in the log, its record for best.json, and the folder of its first run.
    std::string name;
    nlohmann::ordered_json record;
    Path folder;
  };
  /// Writes best.json and what goes with it. Returns the winner's own flags of `train`, as JSON.
  virtual nlohmann::json write_winner(const Winner& winner) const = 0;
};

}  // namespace halay::search
