#include "core/base/text.h"
#include "core/io/json.h"
#include "halay/base/errors.h"
#include "launcher/cli/command.h"
#include "launcher/report/folders.h"
#include "launcher/report/run_status.h"
#include "launcher/runtime/print.h"

namespace halay::cli {
namespace {

using Json = nlohmann::ordered_json;
using report::RunStatus;

Json record_of(const RunStatus& status) {
  return {{"path", status.path.string()},
          {"kind", status.is_search ? "search" : "run"},
          {"state", name_of(status.state)},
          {"step", status.step},
          {"last_step", status.last_step > 0 ? Json(status.last_step) : Json()},
          {"metric", status.score ? Json(status.metric) : Json()},
          {"score", status.score ? Json(*status.score) : Json()},
          {"seconds_left", status.time_left ? Json(std::round(status.time_left->count())) : Json()},
          {"error", status.error.empty() ? Json() : Json(status.error)}};
}

std::vector<std::string> row_of(const RunStatus& status) {
  return {printable(status.path.string()), name_of(status.state),
          fmt::format("{} {}{}", status.is_search ? "trials" : "step", status.step,
                      status.last_step > 0 ? fmt::format("/{}", status.last_step) : ""),
          status.score ? fmt::format("{} {:#.4g}", printable(status.metric), *status.score) : "",
          status.time_left ? duration_text(*status.time_left) + " left" : printable(status.error)};
}

void run_status(const Flags& flags) {
  if (flags.operands.empty()) throw InputError("status needs a folder: halay status DIR...");
  std::vector<std::vector<std::string>> rows;
  for (const RunStatus& status : report::read_statuses(report::find_runs(flags.operands)))
    rows.push_back(flags.on("json") ? std::vector{json_text(record_of(status))} : row_of(status));
  print_result(in_columns(rows));
}

}  // namespace

Command status_command() {
  return {.name = "status",
          .summary = "List runs and searches: live, stopped, failed, diverged or finished.",
          .usage = "DIR... [--json]",
          .groups = {{"Status", {switch_flag("json", "Print one JSON object for each.")}}},
          .examples = R"(
  All that lies at or below a folder:
    halay status runs
  The trials of a search, as JSON:
    halay status --json runs/search/trials
)",
          .takes_operands = true,
          .run_alone = run_status};
}

}  // namespace halay::cli
