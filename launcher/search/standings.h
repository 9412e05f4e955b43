#pragma once

#include <vector>

#include "launcher/search/journal.h"

namespace halay::search {

/// How far a trial has come.
struct TrialStatus {
  enum class Status : std::uint8_t { kFinished, kStopped, kWaiting, kFailed };

  std::int64_t trial = 0;
  Status status = Status::kWaiting;
  /// The scores are those after 1 / `divisor` of the trial's steps.
  std::int64_t divisor = 1;
  /// There is one score for each run that counts at this length, or none until all have one.
  std::vector<double> scores;
  double mean = 0;
  /// The mean loss breaks ties.
  double mean_loss = 0;
  /// The scores' sample standard deviation.
  double spread = 0;
  std::int64_t samples = 0;
  /// The step of a command's score.
  std::int64_t step = 0;
  double seconds = 0;
  std::string error;
};

/// Sums up and ranks the results in a journal. The rules and the journal outlive it.
class Standings {
 public:
  Standings(const Rules& rules, const Journal& journal) : rules_(rules), journal_(journal) {}

  /// Returns the status after the tasks of one length. It has no scores unless all runs have one.
  TrialStatus status_at(std::int64_t trial, std::int64_t divisor) const;
  /// Returns the status after the trial's longest tasks. Only a scheduler can tell whether a trial
  /// that is waiting has been stopped.
  TrialStatus status_of(std::int64_t trial) const;

  /// Returns whether `left` ranks before `right`: by its length, its score, and then its number.
  bool is_ahead(const TrialStatus& left, const TrialStatus& right) const;
  /// Sorts best first.
  void sort(std::vector<TrialStatus>& statuses) const;
  /// Inserts `status` into a sorted list. If the list is then longer than
  /// `most`, this removes and returns the last trial.
  std::optional<std::int64_t> insert(std::vector<TrialStatus>& best, TrialStatus status,
                                     std::int64_t most) const;

 private:
  const Rules& rules_;
  const Journal& journal_;
};

}  // namespace halay::search
