#pragma once

#include "launcher/search/command_launch.h"
#include "launcher/search/trial_processes.h"
#include "launcher/search/trials.h"

namespace halay::search {

/// A command's score has this name in the records.
inline constexpr const char* kScoreName = "score";

struct CommandRun {
  const Order& order;
  const Rules& rules;
  /// The command's own name, and what starts it.
  std::string program;
  CommandLaunch launch;
  const TrialProcesses& processes;
  /// The host of each rank.
  std::vector<std::string> hosts;
  /// The command counts as hung once it has printed nothing for this long.
  Seconds longest_silence;
  const std::function<void(Report)>& report_rung;
};

/// Runs the command until it ends, fails a rung or hangs, or until `stop_requested`. Its output and
/// its scores go to the order's folder. Throws InputError if it cannot be started, and Error if the
/// folder cannot be written.
Report run_command(const CommandRun& run);

}  // namespace halay::search
