#include "launcher/search/study.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/io/atomic_file.h"
#include "core/io/json.h"
#include "launcher/search/fold_task.h"
#include "launcher/settings/flags_json.h"
#include "launcher/settings/settings.h"

namespace halay::search {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

constexpr const char* kListName = "study.jsonl";

}  // namespace

Study::Study(Path folder, std::vector<Entry> wanted, const std::vector<models::Definition>& models,
             const std::vector<json>& recorded)
    : folder_(std::move(folder)), trials_(std::move(wanted)) {
  for (const models::Definition& model : models) {
    if (model.source.empty()) continue;
    const Path copy = model_copy({{"model", model.name}, {"model-file", key_of(model)}});
    make_folder(copy.parent_path());
    if (!std::filesystem::exists(copy)) replace_file(copy, model.source);
  }

  std::vector<Entry> all =
      std::filesystem::exists(folder_ / kListName) ? read_list() : list_from(recorded);
  std::map<std::string, std::int64_t> numbers;
  for (const Entry& entry : all) numbers.emplace(json_text(entry.key), entry.number);
  std::set<std::int64_t> current;
  for (Entry& entry : trials_) {
    const auto [known, is_new] = numbers.emplace(json_text(entry.key), all.size() + 1);
    entry.number = known->second;
    current.insert(entry.number);
    if (is_new) all.push_back(entry);
  }
  std::string text;
  for (const Entry& entry : all) {
    if (!current.contains(entry.number)) trials_.push_back(entry);
    text += json_text(ordered_json{{"settings", entry.settings}, {"key", entry.key}}) + '\n';
  }
  replace_file(folder_ / kListName, text);
}

/// A trial's number is that of its line.
std::vector<Study::Entry> Study::read_list() const {
  std::vector<Entry> all;
  std::istringstream lines(read_file(folder_ / kListName, std::int64_t{1} << 32));
  for (std::string line; std::getline(lines, line);) {
    const json record = parse_json(line);
    const auto has = [&](const char* name) {
      return record.contains(name) && record[name].is_object();
    };
    if (!has("key") || !has("settings")) {
      reject_file(folder_ / kListName,
                  fmt::format("line {} is damaged; remove the file to number the trials anew",
                              all.size() + 1));
    }
    all.push_back({record["key"], ordered_json::parse(line)["settings"], std::ssize(all) + 1});
  }
  return all;
}

std::vector<Study::Entry> Study::list_from(const std::vector<json>& recorded) const {
  std::set<std::string> wanted;
  for (const Entry& entry : trials_) wanted.insert(json_text(entry.key));
  const auto is_wanted = [&](const json& key) { return wanted.contains(json_text(key)); };
  // The same space gives the same numbers again.
  if (std::all_of(recorded.begin(), recorded.end(), is_wanted)) return {};
  std::vector<Entry> all;
  for (const json& key : recorded) {
    if (key.contains("model-file") && !std::filesystem::exists(model_copy(key))) continue;
    Entry& entry = all.emplace_back(Entry{key, ordered_json::object(), std::ssize(all) + 1});
    for (const auto& [name, value] : key.items()) {
      const auto differs = [&, name = name, value = value](const json& other) {
        return other.value(name, json()) != value;
      };
      if (name != "model-file" && name != "model-folder" &&
          (differs(trials_[0].key) || std::any_of(recorded.begin(), recorded.end(), differs)))
        entry.settings[name] = value;
    }
  }
  return all;
}

Flags Study::flags_of(std::int64_t trial) const {
  const json& key = trials_[trial].key;
  Flags flags = flags_from_json(key, train_flags());
  if (key.contains("model-file")) flags.values["model"] = model_copy(key).string();
  return flags;
}

std::string Study::key_of(const models::Definition& model) {
  const models::Recipe& recipe = model.recipe;
  return recipe.steps > 0 ? fmt::format("{} {} steps", model.fingerprint, recipe.steps)
                          : fmt::format("{} {}", model.fingerprint, recipe.epochs);
}

/// A model without a `name` key is named after its file, so its copy is named after the model.
/// Other models' names are cut and cleaned, since they need not be valid file names.
Path Study::model_copy(const json& key) const {
  const std::string content = key.value("model-file", "");
  std::string name = key.value("model", "").substr(0, 240);
  std::replace(name.begin(), name.end(), '/', '-');
  return folder_ / "models" / Checksum().add(std::as_bytes(std::span(content))).text() /
         (name + ".toml");
}

}  // namespace halay::search
