#include "launcher/report/run_status.h"

#include <algorithm>
#include <future>

#include "core/base/dates.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/snapshot.h"
#include "core/io/folder_lock.h"
#include "halay/base/errors.h"
#include "launcher/report/folders.h"
#include "launcher/report/json_files.h"
#include "launcher/report/search_record.h"

namespace halay::report {
namespace {

using nlohmann::json;

/// What history.jsonl says of the latest launch.
struct LatestLaunch {
  /// Launches of release 0.1 record no end.
  bool records_end = false;
  std::optional<RunState> end;
  /// The Unix time of its latest event, and that at which it was last expected to finish.
  double time = 0;
  std::optional<double> expected_finish;
};

LatestLaunch read_history(RunStatus& status) {
  LatestLaunch launch;
  read_lines(status.path / run_files::kHistory, [&](const json& record) {
    const json& event = record.at("event");
    if (event == "launch") {
      launch = {.records_end = record.contains("last_step")};
      status.last_step = launch.records_end ? count_in(record, "last_step") : 0;
      status.metric = record.value("metric", "");
      status.error.clear();
    } else if (event == "end") {
      launch.end = run_state_named(record.at("state").get<std::string>());
      status.error = record.value("error", "");
    }
    launch.time = number_in(record, "time").value_or(launch.time);
    if (const auto left = number_in(record, "seconds_left"))
      launch.expected_finish = launch.time + *left;
    if (status.is_search && event == "progress") status.score = number_in(record, "score");
    status.step = count_in(record, "step");
  });
  return launch;
}

/// Sets the step and the score of `status`, and returns whether the last record is an evaluation.
bool read_metrics(RunStatus& status) {
  // A script may spread a step's figures over several records, so each keeps its latest value.
  std::map<std::string, json> latest{
      {"step", json::object()}, {"validation", json::object()}, {"test", json::object()}};
  bool ends_with_evaluation = false;
  read_some_lines(status.path / run_files::kMetrics, "\"eval\"", [&](const json& record) {
    status.step = std::max(status.step, count_in(record, "step"));
    ends_with_evaluation = record.at("event") == "eval";
    latest[ends_with_evaluation ? record.value("split", "test") : "step"].update(record);
  });

  const json& evaluation = latest[latest["validation"].empty() ? "test" : "validation"];
  const std::optional<Metric> metric = metric_named(status.metric);
  const std::string name = status.metric;
  const auto take_score = [&](const json& record, const std::string& key,
                              const std::string& shown) {
    if (status.score || !record.contains(key) || !record[key].is_number()) return;
    status.score = record[key].get<double>();
    status.metric = shown;
  };
  take_score(evaluation, metric ? key_of(*metric) : name, name);
  if (!metric) take_score(latest["step"], name, "training " + name);
  take_score(evaluation, "loss", "loss");
  take_score(latest["step"], "loss", "training loss");
  return ends_with_evaluation;
}

/// Guesses how a run of release 0.1 has ended, which it has not recorded. Returns nothing for one
/// that was killed, and so has steps after its last checkpoint.
std::optional<RunState> guess_end(const RunStatus& status, bool ends_with_evaluation) {
  const bool has_only_weights = path_exists(status.path / run_files::kWeights) &&
                                !path_exists(status.path / run_files::kCheckpoints);
  if (!has_only_weights && !has_checkpoint(status.path, status.step)) return std::nullopt;
  return ends_with_evaluation || has_only_weights ? RunState::kFinished : RunState::kStopped;
}

/// Reads a search that has no history, as those of release 0.1 have not.
RunState read_leaderboard(RunStatus& status) {
  const SearchRecord search = read_leaderboard_of(status.path);
  status.metric = search.metric;
  status.last_step = std::ssize(search.trials);
  status.step = std::ranges::count_if(
      search.trials, [](const auto& row) { return row[SearchRecord::kStatusColumn] != "waiting"; });
  if (!search.trials.empty()) status.score = search.score_of(0);
  const bool is_whole = status.step == status.last_step && path_exists(status.path / "best.json");
  return is_whole ? RunState::kFinished : RunState::kStopped;
}

RunStatus read_status(const Path& folder) {
  // The lock is looked at first, so that a job that ends meanwhile is not taken for one that died.
  const double looked = unix_time();
  const bool is_held = FolderLock::is_held(folder);
  RunStatus status{.path = folder, .is_search = holds_search(folder)};
  LatestLaunch launch = read_history(status);
  if (!status.is_search) {
    const bool ends_with_evaluation = read_metrics(status);
    if (!launch.records_end) launch.end = guess_end(status, ends_with_evaluation);
  } else if (!launch.records_end) {
    launch.end = read_leaderboard(status);
  }
  // A launch may also have begun meanwhile.
  const bool lives =
      is_held || (!launch.end && launch.time >= looked && FolderLock::is_held(folder));
  status.state = lives ? RunState::kLive : launch.end.value_or(RunState::kFailed);
  if (lives) status.error.clear();
  if (!lives && !launch.end) status.error = "it was killed, or its host was lost";
  if (status.state == RunState::kFinished && status.is_search) status.last_step = status.step;
  if (launch.expected_finish && (lives || status.state == RunState::kStopped)) {
    const double now = lives && !launch.end ? unix_time() : launch.time;
    status.time_left = Seconds(std::clamp(*launch.expected_finish - now, 0.0, 1e10));
  }
  return status;
}

}  // namespace

std::vector<RunStatus> read_statuses(const std::vector<Path>& folders) {
  // Watching a lock takes seconds, so many are watched at once.
  constexpr std::size_t kMostAtOnce = 64;
  std::vector<std::future<RunStatus>> reading;
  std::vector<RunStatus> statuses;
  while (statuses.size() < folders.size()) {
    while (reading.size() < std::min(statuses.size() + kMostAtOnce, folders.size()))
      reading.push_back(std::async(std::launch::async, read_status, folders[reading.size()]));
    try {
      statuses.push_back(reading[statuses.size()].get());
    } catch (const InputError& error) {
      // One damaged folder must not hide the others.
      const Path& folder = folders[statuses.size()];
      statuses.push_back({folder, holds_search(folder), RunState::kFailed, error.what()});
    }
  }
  return statuses;
}

}  // namespace halay::report
