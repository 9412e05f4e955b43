#include "launcher/search/journal.h"

#include <sstream>

#include "core/base/checksum.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/io/atomic_file.h"
#include "core/io/folder_owner.h"
#include "core/io/json.h"
#include "halay/base/errors.h"
#include "halay/data/schema.h"

namespace halay::search {
namespace {

using nlohmann::json;
namespace fs = std::filesystem;

constexpr const char* kRecordName = run_files::kSearch;
constexpr const char* kResultsName = "results.jsonl";
constexpr std::int64_t kLargestFile = std::int64_t{1} << 40;

void require_same_search(const Path& path, const json& identity) {
  const json record = parse_json(read_file(path, 1 << 20));
  if (!record.is_object() || !record.contains("settings") || !record["settings"].is_object())
    reject_file(path, "is not the record of a halay search; choose another --out");
  if (const json format = record.value("format", json()); format != 1 && format != kDataFormat)
    reject_file(path,
                fmt::format("is not in a format up to {}, which this halay reads", kDataFormat));
  const json now = json::parse(json_text(identity));
  for (const json& side : {now, record["settings"]}) {
    for (const auto& [name, value] : side.items()) {
      const json given = now.value(name, json("not given"));
      const json saved = record["settings"].value(name, json("not given"));
      if (given == saved) continue;
      throw InputError(
          fmt::format("{} is {}, but was {} when the search in --out began; choose another --out",
                      name, given.dump(), saved.dump()));
    }
  }
}

}  // namespace

Journal::Start Journal::start_of(const Path& folder) {
  const auto record_in = [&](const char* name) {
    std::error_code ignored;
    return fs::is_regular_file(folder / name, ignored)
               ? parse_json(read_file(folder / name, 1 << 20))
               : json();
  };
  const auto text_at = [](const json& record, const char* place) {
    const json::json_pointer pointer(place);
    return record.contains(pointer) && record[pointer].is_string()
               ? std::optional(record[pointer].get<std::string>())
               : std::nullopt;
  };
  const json record = record_in(kRecordName);
  return {record.is_object() && record.value("format", json()) == 1 ? 1 : kDataFormat,
          text_at(record, "/settings/--drop-columns"), text_at(record_in("best.json"), "/metric")};
}

Journal::Journal(Path folder, const json& identity) : folder_(std::move(folder)) {
  try {
    claim(identity);
    read_results();
  } catch (const Error& error) {
    throw InputError(error.what());  // Nothing has run yet, so the path is at fault.
  }
}

void Journal::claim(const json& identity) {
  if (fs::exists(folder_) && !fs::is_directory(folder_))
    reject_file(folder_, "--out must be a folder");
  const bool recorded = fs::exists(folder_ / kRecordName);
  for (const char* name :
       {"run.json", kResultsName, "trials.csv", "best.json", "best.toml", "states", "study.jsonl",
        "refit", "trials", "history.jsonl", "best.safetensors"}) {
    if (!recorded && fs::exists(folder_ / name))
      reject_file(folder_, fmt::format("holds {}, but no search; choose another --out", name));
  }
  require_jobs_own_folder(folder_, recorded);
  make_folder(folder_);
  lock_.emplace(folder_);
  if (recorded) require_same_search(folder_ / kRecordName, identity);
  claim_folder(folder_);
  if (recorded) return report_resumed(folder_);
  replace_file(folder_ / kRecordName,
               json_text(json{{"format", kDataFormat}, {"settings", identity}}, 2) + '\n');
}

void Journal::read_results() {
  const Path path = folder_ / kResultsName;
  lines_ = File::open_to_append(path);
  std::string text = read_file(path, kLargestFile);
  text.resize(text.rfind('\n') + 1);  // A kill may have cut the last line off.
  fs::resize_file(path, text.size());
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    try {
      const json record = parse_json(line);
      const auto result = record.at("result").get<TaskResult>();
      // A task that ran out of memory runs again, since this launch may have more memory.
      if (result.error.find("out of memory") == std::string::npos) keep(record.at("unit"), result);
    } catch (const json::exception&) {
      log::warning(
          fmt::format("{}: line {} is damaged, and is passed over", path.string(), number));
    }
  }
}

void Journal::keep(const json& unit, const TaskResult& result) {
  const json& key = unit.at("settings");
  const auto divisor = unit.at("divisor").get<std::int64_t>();
  const auto run = unit.at("fold").get<std::int64_t>() - 1;
  Results& results = results_[json_text(key)];
  if (results.empty() && key.is_object()) recorded_.push_back(key);
  results[divisor][run] = result;
}

void Journal::add_trial(const json& key) {
  trials_.push_back(results_.try_emplace(json_text(key)).first);
}

json Journal::unit_of(const Task& task) const {
  return {{"settings", json::parse(trials_[task.trial]->first)},
          {"fold", task.run + 1},
          {"divisor", task.divisor}};
}

const TaskResult* Journal::find(const Task& task) const {
  const Results& results = results_of(task.trial);
  const auto runs = results.find(task.divisor);
  if (runs == results.end() || !runs->second.contains(task.run)) return nullptr;
  return &runs->second.at(task.run);
}

void Journal::record(const Task& task, const TaskResult& result) {
  lock_->require_held();
  lines_->write(json_text(json{{"unit", unit_of(task)}, {"result", result}}) + '\n');
  lines_->sync();
  report_saved(folder_);
  keep(unit_of(task), result);
}

void Journal::forget_all() {
  fs::resize_file(folder_ / kResultsName, 0);
  for (auto& [key, results] : results_) results.clear();
  recorded_.clear();
}

Path Journal::state_path(const Task& task) const {
  return folder_ / "states" / (checksum_of_text(json_text(unit_of(task))) + ".safetensors");
}

}  // namespace halay::search
