#include "core/train/run_folder.h"

#include <nlohmann/json.hpp>

#include <array>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/weight_file.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kRecordName = "run.json";
constexpr std::array kResultNames{"best.safetensors", "metrics.jsonl", "history.jsonl",
                                  "confusion.json", kRecordName};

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

RunFolder::RunFolder(Path path, std::string model_name)
    : path_(std::move(path)), model_name_(std::move(model_name)) {
  if (!present(path_)) {
    require_jobs_own_folder(path_, false);
    return;
  }
  if (!std::filesystem::is_directory(path_)) reject_file(path_, "--out must be a folder");
  if (present(path_ / FolderLock::kName)) lock_.emplace(path_);

  if (present(path_ / "search.json")) reject_file(path_, "holds a search; choose another --out");
  if (present(path_ / kRecordName)) require_model(recorded_model(path_ / kRecordName));
  checkpoint_ = read_latest_checkpoint(path_);
  require_jobs_own_folder(path_, checkpoint_.has_value());
  if (checkpoint_) {
    require_model(model_name_in(checkpoint_->content));
  } else if (present(weights_path(path_))) {
    reject_file(weights_path(path_),
                "would be overwritten, and has no checkpoint to resume from; choose another --out, "
                "and give this file to --init");
  } else if (!present(unsaved_mark_path(path_))) {
    for (const char* name : kResultNames) {
      if (std::filesystem::is_regular_file(path_ / name))
        reject_file(path_ / name, "would be overwritten; choose another --out");
    }
  }
}

RunRecords RunFolder::begin(const CheckpointOptions& options, std::int64_t step) {
  try {
    make_folder(path_);
    if (!lock_) {
      lock_.emplace(path_);
      if (step == 0 && present(weights_path(path_)))
        reject_file(path_, "another job has used this --out since this one started");
    }
    // Before any write, since the disk may be full of them.
    prune_checkpoints(path_, step, options.keep);
    lock_->sign();
    claim_folder(path_);
    if (step > 0) {
      report_resumed(path_);
      std::filesystem::remove(unsaved_mark_path(path_));
    } else {
      File::create(unsaved_mark_path(path_));
    }
    const Json record{{"model", model_name_}, {"settings", Json::parse(options.settings)}};
    replace_file(path_ / kRecordName,
                 record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
    return {path_, step, *lock_};
  } catch (const Error& error) {
    throw InputError(error.what());  // Nothing has run yet: the flag's value is what is wrong.
  }
}

std::string RunFolder::training_data_beside(const Path& weights) {
  for (const Path& run : {weights.parent_path(), weights.parent_path().parent_path()}) {
    if (!present(run / kRecordName)) continue;
    const nlohmann::json record = parse_json(read_file(run / kRecordName, 1 << 20));
    const nlohmann::json::json_pointer place("/settings/training-data");
    if (record.contains(place) && record[place].is_string()) return record[place];
  }
  return "";
}

void RunFolder::set_best_aside(std::int64_t step) const {
  const Path kept = path_ / fmt::format("best-until-step-{}.safetensors", step);
  if (!present(best_weights_path(path_)) || present(kept)) return;
  std::filesystem::rename(best_weights_path(path_), kept);
  log::info("the validation data or the metric has changed, so the earlier best weights are now " +
            kept.string());
}

void RunFolder::require_model(const std::string& found) const {
  if (found == model_name_) return;
  reject_file(path_, fmt::format("holds a run of model {}, not {}; choose another --out", found,
                                 model_name_));
}

}  // namespace halay
