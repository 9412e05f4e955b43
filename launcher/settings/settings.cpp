#include "launcher/settings/settings.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

const Setting& declared(const std::string& name) {
  if (const Setting* setting = find_setting(name)) return *setting;
  throw std::logic_error("no setting is named " + name);
}

std::string resume_text(const Setting& setting) {
  if (!setting.resume_note.empty()) return setting.resume_note;
  if (setting.on_resume == OnResume::kFixed) return "fixed";
  return setting.on_resume == OnResume::kKept ? "kept" : "this launch";
}

std::string table_row(const Setting& setting) {
  const Flag& flag = setting.flag;
  std::vector<std::string> places;
  if (setting.in_recipe) places.emplace_back("recipe");
  if (setting.search_role() == InSearch::kVaries) places.emplace_back("space");
  return fmt::format("| `--{}{}{}` | {} | {} | {} | {} |\n", flag.name,
                     flag.placeholder.empty() ? "" : " ", flag.placeholder, flag.help,
                     setting.by_default.text, resume_text(setting), fmt::join(places, ", "));
}

}  // namespace

FlagValue DefaultContext::value_of(const std::string& name) const {
  return given.has(name) ? given.values.at(name) : declared(name).by_default.value(*this);
}

const std::vector<Setting>& all_settings() {
  static const std::vector<Setting> all = [] {
    std::vector<Setting> settings;
    for (const SettingGroup& group : setting_groups())
      settings.insert(settings.end(), group.settings.begin(), group.settings.end());
    return settings;
  }();
  return all;
}

const Setting* find_setting(const std::string& name) {
  for (const Setting& setting : all_settings()) {
    if (setting.flag.name == name) return &setting;
  }
  return nullptr;
}

Flag flag_of(const std::string& name) {
  const Setting& setting = declared(name);
  Flag flag = setting.flag;
  if (!setting.by_default.text.empty()) flag.help += " Default: " + setting.by_default.text + '.';
  return flag;
}

std::vector<FlagGroup> train_flags() {
  std::vector<FlagGroup> groups;
  for (const SettingGroup& group : setting_groups()) {
    std::vector<Flag>& flags = groups.emplace_back(FlagGroup{group.title}).flags;
    for (const Setting& setting : group.settings) flags.push_back(flag_of(setting.flag.name));
  }
  return groups;
}

FlagGroup flag_group(const std::string& title) {
  for (FlagGroup& group : train_flags()) {
    if (group.title == title) return std::move(group);
  }
  throw std::logic_error("no group of settings is named " + title);
}

Alternatives alternative_settings() {
  Alternatives pairs;
  for (const Setting& setting : all_settings()) {
    if (!setting.alternative_to.empty())
      pairs.push_back({setting.flag.name, setting.alternative_to});
  }
  return pairs;
}

Flags without_negations(Flags flags) {
  for (const Setting& setting : all_settings()) {
    const std::string& name = setting.alternative_to;
    if (!setting.negates || !flags.has(setting.flag.name)) continue;
    const bool is_off = flags.on(setting.flag.name);
    if (is_off && flags.on(name))
      throw InputError(
          fmt::format("--{0} and --no-{0} contradict each other; give only one", name));
    flags.values.erase(setting.flag.name);
    if (is_off || !flags.has(name)) flags.values[name] = !is_off;
  }
  return flags;
}

std::string settings_tables() {
  std::string text;
  for (const SettingGroup& group : setting_groups()) {
    text += fmt::format(
        "{}## {}\n\n| Flag | Meaning | Default | On a resume | Also a key in "
        "|\n|---|---|---|---|---|\n",
        text.empty() ? "" : "\n", group.title);
    for (const Setting& setting : group.settings) text += table_row(setting);
  }
  return text;
}

}  // namespace halay
