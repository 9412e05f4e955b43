#include "launcher/cli/completion.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "halay/models/catalog.h"

namespace halay::cli {
namespace {

using Words = std::vector<std::string>;

std::set<std::string> values_of(const Flag& flag) {
  std::set<std::string> values(flag.choices.begin(), flag.choices.end());
  if (flag.name == "model") {
    for (const models::Definition& model : models::catalog()) values.insert(model.name);
  }
  return values;
}

std::set<std::string> within(const Command& command, const Words& before, const std::string& word) {
  if (std::find(before.begin(), before.end(), "--") != before.end()) return {};
  if (before.back().starts_with("--")) {
    const Flag* flag = find_flag(command.groups, before.back().substr(2));
    if (flag != nullptr && flag->kind != Flag::Kind::kSwitch) return values_of(*flag);
  }
  const bool after_short_flag = before.back().starts_with('-') && !before.back().starts_with("--");
  if ((command.takes_operands || after_short_flag) && !word.starts_with('-')) return {};
  std::set<std::string> flags{"--help"};
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) flags.insert("--" + flag.name);
  }
  return flags;
}

std::set<std::string> candidates(const std::vector<Command>& commands, const Words& before,
                                 const std::string& word) {
  if (before.empty() && word.starts_with('-')) return {"--help", "--version"};
  std::set<std::string> next_words;
  for (const Command& command : commands) {
    const Words name = split_list(command.name, ' ');
    const auto [missing, extra] =
        std::mismatch(name.begin(), name.end(), before.begin(), before.end());
    if (missing == name.end()) return within(command, before, word);
    if (extra == before.end()) next_words.insert(*missing);
  }
  return next_words;
}

}  // namespace

Words completions(const std::vector<Command>& commands, Words words) {
  if (words.empty()) words.emplace_back();
  std::string word = words.back();
  words.pop_back();
  // bash splits --model=mn into three words.
  if (word == "=") word.clear();
  if (!words.empty() && words.back() == "=") words.pop_back();
  const auto inner = std::adjacent_find(words.begin(), words.end(), [](auto& left, auto& right) {
    return left == "--" && (right == "halay" || right.ends_with("/halay"));
  });
  if (inner != words.end()) words.erase(words.begin(), inner + 2);
  Words offered;
  for (const std::string& candidate : candidates(commands, words, word)) {
    if (candidate.starts_with(word)) offered.push_back(candidate);
  }
  return offered;
}

}  // namespace halay::cli
