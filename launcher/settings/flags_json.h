#pragma once

#include <nlohmann/json.hpp>

#include "launcher/settings/flags.h"

// The records of runs and searches keep flags as JSON.
namespace halay {

inline nlohmann::json json_of(const FlagValue& value) {
  return std::visit([](const auto& held) { return nlohmann::json(held); }, value);
}

inline nlohmann::json json_of(const Flags& flags) {
  nlohmann::json object = nlohmann::json::object();
  for (const auto& [name, value] : flags.values) object[name] = json_of(value);
  return object;
}

/// Returns the entries of `object` that are flags of `groups`. Throws nlohmann::json::exception for
/// one of another type.
inline Flags flags_from_json(const nlohmann::json& object, const std::vector<FlagGroup>& groups) {
  Flags flags;
  for (const auto& [name, value] : object.items()) {
    const Flag* flag = find_flag(groups, name);
    if (flag == nullptr) continue;
    FlagValue& held = flags.values[name];
    if (flag->kind == Flag::Kind::kSwitch) held = value.get<bool>();
    if (flag->kind == Flag::Kind::kInteger) held = value.get<std::int64_t>();
    if (flag->kind == Flag::Kind::kNumber) held = value.get<double>();
    if (flag->kind == Flag::Kind::kText) held = value.get<std::string>();
  }
  return flags;
}

}  // namespace halay
