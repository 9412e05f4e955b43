#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <string>
#include <vector>

#include "core/train/metrics.h"
#include "halay/base/clock.h"
#include "halay/comm/communicator.h"

namespace halay {

enum class RunState : std::uint8_t { kLive, kStopped, kFailed, kDiverged, kFinished };
inline constexpr std::array kRunStateNames{"live", "stopped", "failed", "diverged", "finished"};

constexpr const char* name_of(RunState state) {
  return kRunStateNames.at(static_cast<std::size_t>(state));
}
std::optional<RunState> run_state_named(std::string_view name);

/// Returns the state of a run that has ended with this error. Errors pass between ranks as text, so
/// the text tells a divergence from other failures.
RunState state_after_error(std::string_view error);

/// Returns the host of each rank.
std::vector<std::string> hosts_of(const Communicator& group);

/// Writes the history.jsonl of a run or a search: each launch, how far it has come, and its end.
class RunHistory {
 public:
  struct Launch {
    /// The steps that are already taken. The steps of a search are its trials.
    std::int64_t step = 0;
    /// This and `samples_per_step` are 0 if they are not known.
    std::int64_t last_step = 0;
    double samples_per_step = 0;
    std::string device;
    std::string metric;
    std::vector<std::string> hosts;
  };

  explicit RunHistory(const Path& folder);

  /// Returns whether the latest launch in `folder` has not finished. Launches of release 0.1 record
  /// no end, so for those it returns false.
  static bool lacks_finish(const Path& folder);

  void note_launch(const Launch& launch);
  /// Returns true at first, and then at intervals that double from a second to a minute.
  bool progress_is_due();
  void note_progress(std::int64_t step, Seconds left);
  void note_end(std::int64_t step, RunState state, const std::string& error = "");

  /// Appends any event, with the present time.
  void append(std::string_view event, std::int64_t step, const nlohmann::ordered_json& fields);

 private:
  LineFile lines_;
  Stopwatch since_progress_;
  Seconds progress_interval_{};
};

}  // namespace halay
