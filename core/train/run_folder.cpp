#include "core/train/run_folder.h"

#include <nlohmann/json.hpp>

#include <array>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "core/io/atomic_file.h"
#include "core/io/folder_owner.h"
#include "core/io/json.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kResultNames{run_files::kBestWeights, run_files::kMetrics, run_files::kHistory,
                                  run_files::kConfusion, run_files::kSettings};

bool present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string recorded_model(const Path& path) {
  const nlohmann::json record = parse_json(read_file(path, 1 << 20));
  if (!record.is_object() || !record.contains("model") || !record["model"].is_string()) {
    reject_file(path, "is not the record of a halay run; choose another --out");
  }
  return record["model"].get<std::string>();
}

}  // namespace

RunFolder::RunFolder(Path path, bool is_trial) : path_(std::move(path)), is_trial_(is_trial) {
  if (!present(path_)) {
    if (!is_trial_) require_jobs_own_folder(path_, false);
    return;
  }
  if (!std::filesystem::is_directory(path_)) reject_file(path_, "--out must be a folder");
  if (present(path_ / FolderLock::kName)) lock_.emplace(path_);

  if (present(path_ / run_files::kSearch))
    reject_file(path_, "holds a search; choose another --out");
  if (present(path_ / run_files::kSettings))
    recorded_model_ = recorded_model(path_ / run_files::kSettings);
  checkpoint_ = read_latest_checkpoint(path_);
  if (!is_trial_) require_jobs_own_folder(path_, checkpoint_.has_value());
  if (checkpoint_) return;
  if (present(path_ / run_files::kWeights)) {
    reject_file(path_ / run_files::kWeights,
                "would be overwritten, and has no checkpoint to resume from; choose another --out, "
                "and give this file to --init");
  }
  if (present(path_ / run_files::kUnsavedMark)) return;
  const std::string run =
      recorded_model_.empty()
          ? ""
          : fmt::format("the folder holds a run of model {} without a checkpoint, so ",
                        recorded_model_);
  for (const char* name : kResultNames) {
    if (std::filesystem::is_regular_file(path_ / name))
      reject_file(path_ / name, "would be overwritten; " + run + "choose another --out");
  }
}

RunRecords& RunFolder::begin(const Launch& launch) {
  const std::int64_t step = launch.step;
  try {
    make_folder(path_);
    if (!lock_) {
      lock_.emplace(path_);
      if (!launch.resumes && present(path_ / run_files::kWeights))
        reject_file(path_, "another job has used this --out since this one started");
    }
    // Old checkpoints go before any write, since the disk may be full of them.
    prune_checkpoints(path_, step, launch.keep);
    std::error_code ignored;
    std::filesystem::remove_all(path_ / run_files::kRescue, ignored);
    lock_->sign();
    if (!is_trial_) claim_folder(path_);
    if (launch.resumes) {
      if (!is_trial_) report_resumed(path_);
      std::filesystem::remove(path_ / run_files::kUnsavedMark);
    } else {
      File::create(path_ / run_files::kUnsavedMark);
    }
    const Json record{{"model", launch.model}, {"settings", Json::parse(launch.settings)}};
    replace_file(path_ / run_files::kSettings, json_text(record, 2) + '\n');
    const RecordPlace last{step, !launch.evaluates_first};
    records_.emplace(path_, last, launch.log_every, *lock_).fill_gap(launch.recent_records, last);
    records_->show_settings(record, step + 1);
    return *records_;
  } catch (const Error& error) {
    throw InputError(error.what());  // Nothing has run yet, so the path is at fault.
  }
}

std::string RunFolder::training_data_beside(const Path& weights) {
  for (const Path& run : {weights.parent_path(), weights.parent_path().parent_path()}) {
    if (!present(run / run_files::kSettings)) continue;
    const nlohmann::json record = parse_json(read_file(run / run_files::kSettings, 1 << 20));
    const nlohmann::json::json_pointer place("/settings/training-data");
    if (record.contains(place) && record[place].is_string()) return record[place];
  }
  return "";
}

void RunFolder::set_best_aside(std::int64_t step) const {
  const Path kept = path_ / fmt::format("best-until-step-{}.safetensors", step);
  if (!present(path_ / run_files::kBestWeights) || present(kept)) return;
  std::filesystem::rename(path_ / run_files::kBestWeights, kept);
  log::info("the validation data or the metric has changed, so the earlier best weights are now " +
            kept.string());
}

void RunFolder::write(Snapshot snapshot, NamedTensors sharded) {
  // After a power cut, a checkpoint must not exist without the records of its own steps.
  records_.value().sync();
  std::move(snapshot).write(path_, std::move(sharded));
  if (!is_trial_) report_saved(path_);
}

void RunFolder::note_end(std::int64_t step, RunState state, const std::string& error) {
  try {
    if (records_) {
      lock_->require_held();
      records_->history().note_end(step, state, error);
    } else if (state == RunState::kFinished && RunHistory::lacks_finish(path_)) {
      RunHistory(path_).note_end(step, state);
    }
  } catch (const Error& cause) {
    // After a failure, the cause is usually the same, and is reported anyway.
    if (error.empty()) log::warning(cause.what());
  }
}

void RunFolder::require_model(const std::string& model) const {
  if (!recorded_model_.empty()) require_run_of(path_, recorded_model_, model);
  if (checkpoint_) require_run_of(path_, model_name_in(checkpoint_->content), model);
}

void require_run_of(const Path& run, const std::string& found, const std::string& model) {
  if (found == model) return;
  reject_file(run,
              fmt::format("holds a run of model {}, not {}; choose another --out", found, model));
}

}  // namespace halay
