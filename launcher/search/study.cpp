#include "launcher/search/study.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "core/base/text.h"
#include "core/io/json.h"
#include "launcher/settings/flags_json.h"

namespace halay::search {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;
namespace fs = std::filesystem;

/// Returns entries for keys of format 1. The settings of each are those in which any keys differ.
std::vector<Study::Entry> entries_of(const std::vector<json>& recorded,
                                     const std::vector<Study::Entry>& wanted) {
  std::set<std::string> wanted_keys;
  for (const Study::Entry& entry : wanted) wanted_keys.insert(json_text(entry.key));
  const auto is_wanted = [&](const json& key) { return wanted_keys.contains(json_text(key)); };
  // The same space gives the same numbers again.
  if (std::ranges::all_of(recorded, is_wanted)) return {};
  std::vector<Study::Entry> all;
  for (const json& key : recorded) {
    Study::Entry& entry = all.emplace_back(Study::Entry{key, ordered_json::object()});
    for (const auto& [name, value] : key.items()) {
      const auto differs = [name = name, value = value](const json& other) {
        return other.value(name, json()) != value;
      };
      if (name != "model-file" && name != "model-folder" &&
          ((!wanted.empty() && differs(wanted[0].key)) || std::ranges::any_of(recorded, differs)))
        entry.settings[name] = value;
    }
  }
  return all;
}

}  // namespace

Study::Study(const Path& folder, Journal& journal, const std::vector<Entry>& wanted,
             const std::function<bool(const json&)>& can_train)
    : path_(folder / "study.jsonl"), journal_(journal) {
  if (fs::exists(path_)) {
    read_list();
    return;
  }
  if (fs::exists(folder / "trials"))
    reject_file(path_, "is missing; put it back, or remove trials/ to number the trials anew");
  std::vector<Entry> earlier = entries_of(journal.recorded(), wanted);
  std::erase_if(earlier, [&](const Entry& entry) { return !can_train(entry.key); });
  add(earlier);
}

void Study::read_list() {
  std::string text = read_file(path_, std::int64_t{1} << 32);
  text.resize(text.rfind('\n') + 1);  // A kill may have cut the last line off.
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const json record = parse_json(line);
    const auto has = [&](const char* name) {
      return record.contains(name) && record[name].is_object();
    };
    if (!has("key") || !has("settings")) {
      reject_file(
          path_,
          fmt::format("line {} is damaged; remove the file and trials/ to number the trials anew",
                      trials_.size() + 1));
    }
    keep({record["key"], ordered_json::parse(line)["settings"]});
  }
  fs::resize_file(path_, text.size());
}

void Study::keep(const Entry& entry) {
  indices_.emplace(json_text(entry.key), std::ssize(trials_));
  trials_.push_back(entry);
  journal_.add_trial(entry.key);
}

std::vector<std::int64_t> Study::add(const std::vector<Entry>& entries) {
  std::vector<std::int64_t> indices;
  std::string lines;
  for (const Entry& entry : entries) {
    const std::string key = json_text(entry.key);
    if (!indices_.contains(key)) {
      keep(entry);
      lines += json_text(ordered_json{{"settings", entry.settings}, {"key", entry.key}}) + '\n';
    }
    // A trial is shown by the keys of the latest space that has it.
    trials_[indices.emplace_back(indices_.at(key))].settings = entry.settings;
  }
  if (lines.empty()) return indices;
  File file = File::open_to_append(path_);
  file.write(lines);
  file.sync();
  return indices;
}

ordered_json settings_of(const Space& space, const Candidate& candidate) {
  ordered_json settings = ordered_json::object();
  for (std::size_t index = 0; index < candidate.size(); ++index) {
    if (const std::optional<FlagValue>& value = candidate[index])
      settings[space.dimensions()[index].key] = json_of(*value);
  }
  return settings;
}

Candidate candidate_of(const Space& space, const ordered_json& settings) {
  Candidate candidate;
  for (const Dimension& dimension : space.dimensions()) {
    const ordered_json stored = settings.value(dimension.key, ordered_json());
    std::optional<FlagValue>& value = candidate.emplace_back();
    if (stored.is_boolean()) value = stored.get<bool>();
    if (stored.is_number_integer()) value = stored.get<std::int64_t>();
    if (stored.is_number_float()) value = stored.get<double>();
    if (stored.is_string()) value = stored.get<std::string>();
  }
  return candidate;
}

}  // namespace halay::search
