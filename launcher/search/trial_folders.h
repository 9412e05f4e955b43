#pragma once

#include "launcher/search/standings.h"

namespace halay::search {

/// The names of a trial's files, beside those of any run folder.
inline constexpr const char* kTrialLog = "log.txt";
/// A command saves its own files here.
inline constexpr const char* kCommandFiles = "files";

/// Returns a trial's folder, relative to the search's folder.
inline Path folder_of_trial(std::int64_t trial) {
  return Path("trials") / std::to_string(trial + 1);
}

/// Keeps the trials' folders small: only the best trials keep their weights. Rank 0 has it. The
/// rules and the journal outlive it.
class TrialFolders {
 public:
  /// The best `kept` trials keep their weights. By default that is as many as have them, or one.
  TrialFolders(Path out, const Rules& rules, const Journal& journal,
               std::optional<std::int64_t> kept);

  /// Returns a run's folder, relative to the search's folder.
  Path folder_of(std::int64_t trial, std::int64_t run) const;
  bool has_begun(std::int64_t trial) const;
  bool has_checkpoint(std::int64_t trial) const;

  /// Removes the checkpoints of a trial that has ended, and all weights that are not to be kept.
  void release(std::int64_t trial);

 private:
  /// Moves the checkpoints that a version without trial folders has left into those folders.
  void adopt_states() const;
  bool has_weights(std::int64_t trial) const;
  void remove(std::int64_t trial, std::initializer_list<const char*> names) const;

  Path out_;
  const Rules& rules_;
  const Journal& journal_;
  Standings standings_;
  std::int64_t most_kept_ = 1;
  /// The finished trials that have their weights, best first.
  std::vector<TrialStatus> kept_;
};

}  // namespace halay::search
