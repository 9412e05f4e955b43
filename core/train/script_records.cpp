#include "core/train/script_records.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/json_lines.h"

namespace halay {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

/// This key of run.json tells a script's folder from a Trainer's.
constexpr const char* kScriptKey = "script";

void require_scripts_own(const Path& folder) {
  const Path path = folder / run_files::kSettings;
  if (fs::exists(path) && parse_json(read_file(path, 1 << 20)).contains(kScriptKey)) return;
  for (const char* name :
       {run_files::kSearch, run_files::kSettings, run_files::kMetrics, run_files::kHistory}) {
    if (fs::exists(folder / name))
      reject_file(folder / name, "is not the record of a script; choose another folder");
  }
}

}  // namespace

ScriptRecords::ScriptRecords(const Path& folder, const std::string& model,
                             const std::string& settings, const RunHistory::Launch& launch)
    : step_(launch.step), last_step_(launch.last_step) {
  require_scripts_own(folder);
  make_folder(folder);
  lock_.emplace(folder);
  const Json record{{"model", model}, {kScriptKey, true}, {"settings", Json::parse(settings)}};
  replace_file(folder / run_files::kSettings, json_text(record, 2) + '\n');
  // A score before the first step has step 0, and must not outlive a fresh start.
  records_.emplace(folder, RecordPlace{step_, step_ > 0}, 0, *lock_).history().note_launch(launch);
  records_->show_settings(record, step_ + 1);
}

void ScriptRecords::guard_earlier_run(const Path& folder, const std::string& model,
                                      const std::string& settings, std::int64_t step) {
  require_scripts_own(folder);
  const Path metrics = folder / run_files::kMetrics;
  std::optional<RecordPlace> last;
  for_each_json_line(metrics, [&](const nlohmann::json& record) {
    last = std::max(last, RecordPlace::of(record));
  });
  if (!last || (step > 0 && last->step <= step) || FolderLock::is_held(folder)) return;

  nlohmann::json record = parse_json(read_file(folder / run_files::kSettings, 1 << 20));
  const bool is_other = record["model"] != model || record["settings"] != parse_json(settings);
  const bool has_finished = !RunHistory::lacks_finish(folder);
  if (step == 0 && has_finished)
    reject_file(folder,
                "holds a finished run; choose another folder, or give the step to go on from");
  if (step == 0 && is_other)
    reject_file(folder, "holds a run with other settings; choose another folder");
  if (step > 0 && !is_other && !has_finished) return;
  const Path copy = folder / fmt::format("metrics-until-step-{}.jsonl", last->step);
  fs::copy_file(metrics, copy, fs::copy_options::overwrite_existing);
  log::alert(fmt::format("the records go on after step {}, so the earlier ones are now {}", step,
                         copy.string()));
}

void ScriptRecords::write(Json record) {
  const auto step = record.at("step").get<std::int64_t>();
  if (!first_) {
    if (step < step_) records_->rewind(step - 1);
    first_.emplace(step, Stopwatch());
  }
  step_ = step;
  records_->write(std::move(record));
  // The clock has run through the script's evaluations and saves too.
  const std::int64_t timed = step - first_->first;
  if (timed > 0 && step <= last_step_ && records_->history().progress_is_due())
    records_->history().note_progress(step, first_->second.elapsed() / timed * (last_step_ - step));
}

void ScriptRecords::end(RunState state, const std::string& error) {
  records_->history().note_end(step_, state, error);
  records_.reset();
  lock_.reset();
}

}  // namespace halay
