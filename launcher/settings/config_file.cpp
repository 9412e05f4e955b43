#include "launcher/settings/config_file.h"

#include <algorithm>
#include <sstream>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/toml_file.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// Returns the value as it would stand on the command line, so that the same rules check both.
std::string spelled_out(const toml::node& node, char separator = 0) {
  if (const auto* items = node.as_array(); items != nullptr && separator != 0) {
    std::string list;
    for (const toml::node& item : *items)
      list += (list.empty() ? "" : std::string(1, separator)) + spelled_out(item);
    return list;
  }
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* truth = node.as_boolean()) return to_text(truth->get());
  if (const auto* integer = node.as_integer()) return to_text(integer->get());
  if (const auto* number = node.as_floating_point()) return to_text(number->get());
  throw InputError("takes one value, not a list, table or date");
}

}  // namespace

Flags parse_config(const std::string& text, const Path& path,
                   const std::vector<FlagGroup>& groups) {
  const toml::table table = parse_toml(text, path);
  Flags flags;
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::replace(name.begin(), name.end(), '_', '-');
    try {
      const Flag* flag = find_flag(groups, name);
      if (flag == nullptr) throw InputError("is not a setting" + suggest_flag(groups, name, ""));
      if (name == "config") throw InputError("cannot be set in a config file");
      if (flags.has(name)) throw InputError("is set twice");
      flags.values[name] = flag->parse(spelled_out(node, flag->separator));
    } catch (const InputError& error) {
      reject_file(path,
                  fmt::format("line {}: {} {}", key.source().begin.line, key.str(), error.what()));
    }
  }
  return flags;
}

std::string config_text(const Flags& flags) {
  std::ostringstream text;
  for (const auto& [name, value] : flags.values) {
    text << name << " = ";
    // The library would give a number more digits than it needs.
    if (const auto* words = std::get_if<std::string>(&value)) {
      text << toml::value(*words) << '\n';
    } else {
      text << to_text(value) << '\n';
    }
  }
  return text.str();
}

}  // namespace halay
