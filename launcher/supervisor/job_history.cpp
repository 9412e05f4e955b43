#include "launcher/supervisor/job_history.h"

#include <spdlog/fmt/ranges.h>

#include <fstream>

#include "core/base/environment.h"
#include "core/base/log.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/io/atomic_file.h"
#include "halay/base/errors.h"
#include "launcher/supervisor/launch.h"

namespace halay::supervisor {
namespace {

constexpr const char* kFileName = "launches";

}  // namespace

JobHistory::JobHistory(const Options& options) {
  std::string id = random_name();
  if (const std::optional<std::string> job = slurm_job(); job && options.requeue) {
    // The id includes the command, since one batch script may run several commands.
    id = supervision::about(*job + '-', fmt::to_string(fmt::join(options.command, " ")));
    folder_ = std::filesystem::absolute(".halay-" + id);
    if (std::ifstream file(folder_ / kFileName); environment_integer("SLURM_RESTART_COUNT") > 0) {
      file >> unsaved_stops_;
      for (std::string event; file >> event;) events_.insert(event);
    }
  }
  setenv("HALAY_JOB_ID", id.c_str(), 1);
  setenv(supervision::kEarlierVariable, fmt::to_string(fmt::join(events_, " ")).c_str(), 1);
}

void JobHistory::add_event(const std::string& event) {
  // The events are capped, since a program may save each checkpoint in a new folder and an
  // environment variable's size is limited.
  constexpr std::size_t kMostEvents = 256;
  if (events_.size() < kMostEvents && events_.insert(event).second) publish();
}

int JobHistory::count_stop(bool has_saved) {
  unsaved_stops_ = has_saved ? 0 : unsaved_stops_ + 1;
  publish();
  return unsaved_stops_;
}

void JobHistory::remove_files() const {
  std::error_code ignored;
  if (folder_.empty()) return;
  std::filesystem::remove(folder_ / kFileName, ignored);
  std::filesystem::remove(folder_, ignored);
}

void JobHistory::publish() const {
  const std::string events = fmt::to_string(fmt::join(events_, " "));
  setenv(supervision::kEarlierVariable, events.c_str(), 1);
  if (folder_.empty()) return;
  try {
    make_folder(folder_);
    replace_file(folder_ / kFileName, fmt::format("{} {}\n", unsaved_stops_, events));
  } catch (const Error& error) {
    log::warning(
        fmt::format("{}; after a requeue, the job cannot check its folders", error.what()));
  }
}

std::optional<std::string> slurm_job() {
  const std::optional<std::string> array = environment_text("SLURM_ARRAY_JOB_ID");
  const std::optional<std::string> task = environment_text("SLURM_ARRAY_TASK_ID");
  return array && task ? *array + '_' + *task : environment_text("SLURM_JOB_ID");
}

}  // namespace halay::supervisor
