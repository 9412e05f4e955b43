#include "models/hugging_face/config_reader.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/json.h"

namespace halay::models::hugging_face {
namespace {

using nlohmann::json;

bool is_whole(const json& value, std::int64_t least, std::int64_t most) {
  return value.is_number_integer() && value.get<double>() >= static_cast<double>(least) &&
         value.get<double>() <= static_cast<double>(most);
}

}  // namespace

json parse_object(const std::string& text, const Path& path) {
  json object = parse_json(text);
  if (object.is_object()) return object;
  const std::string kind = recognize_stray_file(text);
  reject_file(path, kind.empty() ? fmt::format("is not a JSON object of {}", kJsonLimits)
                                 : "is not JSON: it is " + kind);
}

std::string file_text(const json& object) { return json_text(object, 2) + '\n'; }

const json* ConfigReader::find(const std::string& key) {
  asked_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

std::int64_t ConfigReader::integer(const std::string& key, std::optional<std::int64_t> otherwise,
                                   std::int64_t least, std::int64_t most) {
  const json* value = find(key);
  if (value == nullptr && otherwise) return *otherwise;
  if (value != nullptr && is_whole(*value, least, most)) return value->get<std::int64_t>();
  reject(key, fmt::format("must be a whole number from {} to {}", least, most));
}

double ConfigReader::positive(const std::string& key, std::optional<double> otherwise) {
  const json* value = find(key);
  if (value == nullptr && otherwise) return *otherwise;
  const double number = value != nullptr && value->is_number() ? value->get<double>() : 0;
  if (number < 1e-30 || number > 1e30) reject(key, "must be a number above 0");
  return number;
}

double ConfigReader::rate(const std::string& key, double otherwise) {
  const json* value = find(key);
  if (value == nullptr) return otherwise;
  const double number = value->is_number() ? value->get<double>() : -1;
  if (number < 0 || number >= 1) reject(key, "must be at least 0, and below 1");
  return number;
}

bool ConfigReader::truth(const std::string& key, bool otherwise) {
  const json* value = find(key);
  if (value != nullptr && !value->is_boolean()) reject(key, "must be true or false");
  return value == nullptr ? otherwise : value->get<bool>();
}

std::string ConfigReader::choice(const std::string& key, const std::vector<std::string>& choices,
                                 std::optional<std::string> otherwise) {
  const json* value = find(key);
  if (value == nullptr && otherwise) return *otherwise;
  std::string text = value != nullptr && value->is_string() ? value->get<std::string>() : "";
  if (std::find(choices.begin(), choices.end(), text) != choices.end()) return text;
  reject(key, "halay implements only " + alternatives(choices));
}

std::vector<std::int32_t> ConfigReader::ids(const std::string& key) {
  const json* value = find(key);
  if (value == nullptr) return {};
  std::vector<std::int32_t> all;
  for (const json& id : value->is_array() ? *value : json::array({*value})) {
    if (!is_whole(id, 0, INT32_MAX)) reject(key, "must be a token's id, or a list of them");
    all.push_back(id.get<std::int32_t>());
  }
  return all;
}

std::int64_t ConfigReader::side(const std::string& key, std::int64_t otherwise) {
  constexpr std::int64_t kMostSide = 8192;
  const json* value = find(key);
  if (value == nullptr || value->is_primitive()) return integer(key, otherwise, 1, kMostSide);
  const bool is_pair =
      value->size() == 2 &&
      (value->is_array() || (value->contains("height") && value->contains("width")));
  if (!is_pair || value->front() != value->back() || !is_whole(value->front(), 1, kMostSide))
    reject(key, fmt::format("halay implements only squares with a side of 1 to {}", kMostSide));
  return value->front().get<std::int64_t>();
}

ConfigReader ConfigReader::child(const std::string& key) {
  const json* value = find(key);
  if (value != nullptr && !value->is_object()) reject(key, "must be a JSON object");
  return {value != nullptr ? *value : json::object(), path_, prefix_ + key + '.'};
}

void ConfigReader::require(const std::string& key, const json& value) {
  if (const json* found = find(key); found != nullptr && *found != value)
    reject(key, "halay implements only " + value.dump());
}

void ConfigReader::finish() const {
  for (const auto& entry : object_.items()) {
    const std::string& key = entry.key();
    const bool is_note = key.starts_with('_') || key.ends_with("_version");
    const json& value = entry.value();
    const bool is_off = value.is_null() || (value.is_boolean() && !value.get<bool>());
    if (!asked_.contains(key) && !is_note && !is_off)
      reject(key,
             "halay does not implement this key; remove it if the model does not depend on it");
  }
}

void ConfigReader::reject(const std::string& key, std::string_view cause) const {
  constexpr std::size_t kMostShown = 60;
  std::string shown = object_.contains(key) ? object_[key].dump(-1, ' ', true) : "missing";
  if (shown.size() > kMostShown) shown = shown.substr(0, kMostShown) + "...";
  reject_file(path_, fmt::format("{}{} is {}, but {}{}", prefix_, printable(key), shown,
                                 cause.starts_with("must") ? "it " : "", cause));
}

}  // namespace halay::models::hugging_face
