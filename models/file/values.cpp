#include "models/file/values.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/base/files.h"
#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::models {
namespace {

template <class Number>
bool assign_number(toml::table& values, const std::string& name, const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return false;
  values.insert_or_assign(name, number);
  return true;
}

void change(toml::table& values, const std::string& setting, const Path& path) {
  const std::vector<std::string> sides = split_list(setting, '=');
  if (sides.size() != 2)
    throw InputError(fmt::format("a model's value is set as name=value, not as '{}'", setting));
  const std::string& name = sides[0];
  const std::string& text = sides[1];
  const toml::node* usual = values.get(name);
  if (usual == nullptr) reject_file(path, fmt::format("has no {} among its [values]", name));
  if (usual->is_string()) {
    values.insert_or_assign(name, text);
  } else if (usual->is_boolean() && (text == "true" || text == "false")) {
    values.insert_or_assign(name, text == "true");
  } else if (usual->is_boolean() || !(assign_number<std::int64_t>(values, name, text) ||
                                      assign_number<double>(values, name, text))) {
    reject_file(path, fmt::format("its value {} is {}, so it cannot be '{}'", name,
                                  usual->is_boolean() ? "true or false" : "a number", text));
  }
}

}  // namespace

toml::table read_values(Fields& file, const Path& path, const std::string& list) {
  const toml::node* node = file.find("values");
  if (node != nullptr && !node->is_table())
    file.reject("values", "the values are one table, headed [values]");
  toml::table values = node != nullptr ? *node->as_table() : toml::table();
  for (const auto& [key, value] : node != nullptr ? *node->as_table() : values) {
    const bool plain = std::all_of(key.begin(), key.end(), [](unsigned char letter) {
      return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
    });
    if (plain && !key.empty() && (value.is_number() || value.is_boolean() || value.is_string()))
      continue;
    reject_file(path, fmt::format("line {}: a value has a name of letters, digits, - and _, and is "
                                  "one number, text, true or false",
                                  value.source().begin.line));
  }
  for (const std::string& setting : split_list(list)) change(values, setting, path);
  return values;
}

}  // namespace halay::models
