#pragma once

#include <nlohmann/json.hpp>

#include "halay/session.h"
#include "launcher/supervisor/process.h"

// A command's trial is a job of its own, which runs on the cores and the GPUs of a group's ranks.
namespace halay::search {

using supervisor::Words;

/// Binds this rank to its cores, and returns the host, the CPUs, the threads and the GPU of each
/// rank of its group. `threads` is 0 to have the count chosen. Collective.
nlohmann::json place_group(const Session& session, int ranks_per_trial, int threads);

struct CommandLaunch {
  Words line;
  Words environment;
};

/// Returns what starts `command` once for each of the `places`. `variables` are further entries of
/// the form NAME=value.
CommandLaunch launch_of(const Words& command, const nlohmann::json& places, const Words& variables);

/// halay starts itself with this argument on each rank of a trial that has several.
inline constexpr std::string_view kTrialRankArgument = "--trial-rank";
/// Such a process takes its place, and becomes the command. Returns only by throwing.
[[noreturn]] void become_trial_rank();

}  // namespace halay::search
