#include "core/train/run_folder.h"

#include <nlohmann/json.hpp>

#include <thread>

#include "core/base/environment.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/train/weight_file.h"
#include "halay/base/clock.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kRecordName = "run.json";
constexpr const char* kMetricsName = "metrics.jsonl";
constexpr const char* kLockName = ".lock";

bool present(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

std::string recorded_model(const Path& path) {
  const Json record = Json::parse(read_file(path, 1 << 20), nullptr, false);
  if (!record.is_object() || !record.contains("model") || !record["model"].is_string()) {
    reject_file(path, "is not the record of a halay run; choose another --out");
  }
  return record["model"].get<std::string>();
}

}  // namespace

RunFolder::RunFolder(Path path, std::string model_name)
    : path_(std::move(path)), model_name_(std::move(model_name)) {
  if (!present(path_)) return;
  if (!std::filesystem::is_directory(path_)) reject_file(path_, "--out must be a folder");
  if (present(path_ / kLockName)) lock_ = lock_folder(path_);

  if (present(path_ / "search.json")) reject_file(path_, "holds a search; choose another --out");
  const bool recorded = present(path_ / kRecordName);
  if (recorded) require_model(recorded_model(path_ / kRecordName));
  checkpoint_ = read_latest_checkpoint(path_);
  if (checkpoint_) {
    require_model(model_name_in(checkpoint_->content));
  } else if (present(weights_path(path_))) {
    reject_file(weights_path(path_),
                "would be overwritten, and has no checkpoint to resume from; choose another --out, "
                "and give this file to --init");
  } else if (!recorded && present(path_ / kMetricsName)) {
    reject_file(path_ / kMetricsName, "would be overwritten; choose another --out");
  }
}

RunRecords RunFolder::begin(const std::string& settings, std::int64_t step) {
  try {
    make_folder(path_);
    if (!lock_) {
      lock_ = lock_folder(path_);
      if (step == 0 && present(weights_path(path_)))
        reject_file(path_, "another job has used this --out since this one started");
    }
    const Json record{{"model", model_name_}, {"settings", Json::parse(settings)}};
    replace_file(path_ / kRecordName,
                 record.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
    return {path_, step};
  } catch (const Error& error) {
    if (step > 0) throw;
    throw InputError(error.what());  // Nothing has run yet: the flag's value is what is wrong.
  }
}

File lock_folder(const Path& folder) {
  File lock = File::open_to_append(folder / kLockName);
  // A network file system keeps the lock of a lost host for a minute or two.
  const bool restarted = environment_integer("HALAY_RESTART_COUNT") > 0 ||
                         environment_integer("SLURM_RESTART_COUNT") > 0;
  for (const Stopwatch waiting; !lock.try_lock(); std::this_thread::sleep_for(Seconds(0.1))) {
    if (!restarted || waiting.elapsed() > Seconds(180))
      reject_file(folder, "another job is using this --out");
  }
  return lock;
}

void RunFolder::require_model(const std::string& found) const {
  if (found == model_name_) return;
  reject_file(path_, fmt::format("holds a run of model {}, not {}; choose another --out", found,
                                 model_name_));
}

}  // namespace halay
