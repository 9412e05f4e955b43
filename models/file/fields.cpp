#include "models/file/fields.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay::models {
namespace {

std::string plain_text(const toml::node& node) {
  const std::string& text = node.as_string()->get();
  return composed(text.starts_with("$$") ? text.substr(1) : text);
}

}  // namespace

Fields::Fields(const toml::table& table, Path path, std::string subject, const toml::table* values)
    : table_(table), path_(std::move(path)), subject_(std::move(subject)), values_(values) {
  for (const auto& [key, node] : table) {
    std::string name(key.str());
    std::replace(name.begin(), name.end(), '_', '-');
    if (!nodes_.emplace(name, &node).second) reject(name, name + " is set twice");
  }
}

const toml::node* Fields::find(const std::string& key) {
  if (std::find(asked_.begin(), asked_.end(), key) == asked_.end()) asked_.push_back(key);
  const auto found = nodes_.find(key);
  if (found == nodes_.end()) return nullptr;
  const std::string text = found->second->value_or(std::string());
  if (values_ == nullptr || !text.starts_with('$') || text.starts_with("$$")) return found->second;
  if (const toml::node* value = values_->get(text.substr(1))) return value;
  reject(key, fmt::format("{} is not among the file's [values]; write $$ for a plain $",
                          quoted_start(text)));
}

std::int64_t Fields::integer(const std::string& key, std::optional<std::int64_t> otherwise,
                             std::int64_t least) {
  // Products of two such numbers stay far from overflow.
  constexpr std::int64_t kMost = 1 << 24;
  const toml::node* node = find(key);
  if (node == nullptr && otherwise) return *otherwise;
  const std::int64_t value = node == nullptr ? -1 : node->value_exact<std::int64_t>().value_or(-1);
  if (value < least || value > kMost)
    reject(key, fmt::format("needs {}, as a whole number from {} to {}", key, least, kMost));
  return value;
}

std::optional<double> Fields::number(const std::string& key) {
  const toml::node* node = find(key);
  if (node == nullptr) return std::nullopt;
  if (const double value = node->value_or(-1.0); node->is_number() && value >= 0 && value < 1e30)
    return value;
  reject(key, key + " takes a number, at least 0");
}

bool Fields::truth(const std::string& key, bool otherwise) {
  const toml::node* node = find(key);
  if (node != nullptr && !node->is_boolean()) reject(key, key + " takes true or false");
  return node == nullptr ? otherwise : node->as_boolean()->get();
}

std::string Fields::text(const std::string& key, std::string otherwise) {
  const toml::node* node = find(key);
  if (node == nullptr) return otherwise;
  if (!node->is_string() || node->as_string()->get().empty())
    reject(key, key + " takes a text in quotes");
  return plain_text(*node);
}

std::string Fields::choice(const std::string& key, const std::vector<std::string>& choices,
                           std::optional<std::string> otherwise) {
  if (find(key) == nullptr && !otherwise)
    reject(key, fmt::format("needs a {}: {}", key, alternatives(choices)));
  const std::string given = text(key, std::move(otherwise).value_or(""));
  std::string value = lower_case(given);
  std::replace(value.begin(), value.end(), '_', '-');
  if (std::find(choices.begin(), choices.end(), value) != choices.end()) return value;
  reject(key, fmt::format("{} takes {}, not {}", key, alternatives(choices), quoted_start(given)));
}

std::vector<std::string> Fields::texts(const std::string& key) {
  const toml::node* node = find(key);
  if (node == nullptr) return {};
  if (!node->is_array()) return {text(key, "")};
  std::vector<std::string> values;
  for (const toml::node& item : *node->as_array()) {
    if (!item.is_string()) reject(key, key + " takes texts in quotes");
    values.push_back(plain_text(item));
  }
  return values;
}

void Fields::finish() const {
  for (const auto& [key, node] : nodes_) {
    if (std::find(asked_.begin(), asked_.end(), key) != asked_.end()) continue;
    reject(key,
           fmt::format("{} is not a key here; choose {}", quoted_start(key), alternatives(asked_)));
  }
}

void Fields::reject(const std::string& key, std::string_view cause) const {
  const auto found = nodes_.find(key);
  const toml::node& node = found == nodes_.end() ? table_ : *found->second;
  reject_file(path_, fmt::format("line {}: {}{}", node.source().begin.line, subject_, cause));
}

}  // namespace halay::models
