#include "core/train/run_history.h"

#include <algorithm>
#include <cmath>

#include "core/base/dates.h"
#include "core/base/environment.h"
#include "core/checkpoint/run_files.h"
#include "core/io/json_lines.h"

namespace halay {

using Json = nlohmann::ordered_json;

std::optional<RunState> run_state_named(std::string_view name) {
  const auto* found = std::ranges::find(kRunStateNames, name);
  if (found == kRunStateNames.end()) return std::nullopt;
  return static_cast<RunState>(found - kRunStateNames.begin());
}

RunState state_after_error(std::string_view error) {
  return error.find("training has diverged") == std::string_view::npos ? RunState::kFailed
                                                                       : RunState::kDiverged;
}

std::vector<std::string> hosts_of(const Communicator& group) {
  std::vector<std::string> hosts(group.size());
  for (int rank = 0; rank < group.size(); ++rank) hosts[rank] = group.host_of(rank);
  return hosts;
}

RunHistory::RunHistory(const Path& folder) : lines_(folder / run_files::kHistory, {INT64_MAX}) {}

bool RunHistory::lacks_finish(const Path& folder) {
  bool lacks = false;
  for_each_json_line(folder / run_files::kHistory, [&](const nlohmann::json& record) {
    if (record.contains("last_step")) lacks = true;
    if (record.contains("state")) lacks = record["state"] != name_of(RunState::kFinished);
  });
  return lacks;
}

void RunHistory::note_launch(const Launch& launch) {
  append("launch", launch.step,
         {{"last_step", launch.last_step},
          {"samples_per_step", launch.samples_per_step},
          {"restart", environment_integer("HALAY_RESTART_COUNT").value_or(0)},
          {"device", launch.device},
          {"metric", launch.metric},
          {"hosts", launch.hosts}});
}

bool RunHistory::progress_is_due() {
  if (since_progress_.elapsed() < progress_interval_) return false;
  since_progress_.restart();
  progress_interval_ = std::clamp(2 * progress_interval_, Seconds(1), Seconds(60));
  return true;
}

void RunHistory::note_progress(std::int64_t step, Seconds left) {
  append("progress", step, {{"seconds_left", std::round(10 * left.count()) / 10}});
}

void RunHistory::note_end(std::int64_t step, RunState state, const std::string& error) {
  Json fields{{"state", name_of(state)}};
  if (!error.empty()) fields["error"] = error;
  append("end", step, fields);
}

void RunHistory::append(std::string_view event, std::int64_t step, const Json& fields) {
  Json record{{"event", event}, {"step", step}, {"time", unix_time()}};
  record.update(fields);
  lines_.append(json_text(record));
}

}  // namespace halay
