#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/toml_file.h"
#include "halay/base/errors.h"
#include "launcher/search/space.h"
#include "launcher/settings/model_choice.h"
#include "launcher/settings/settings.h"
#include "models/augmentation_choice.h"
#include "models/betas.h"
#include "models/file/values.h"

namespace halay::search {
namespace {

FlagValue value_of(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* truth = node.as_boolean()) return truth->get();
  if (const auto* integer = node.as_integer()) return integer->get();
  if (const auto* number = node.as_floating_point();
      number != nullptr && std::isfinite(number->get()))
    return number->get();
  throw InputError("takes finite numbers, texts, true or false, a list of them, or a range");
}

void read_interval(const toml::table& table, Dimension& dimension) {
  for (const auto& [key, node] : table) {
    if (key != "min" && key != "max" && key != "log" && key != "points")
      throw InputError(
          fmt::format("is a range, which has min, max, log and points, but no {}", key.str()));
  }
  const double least = table["min"].value_or(std::nan(""));
  const double most = table["max"].value_or(std::nan(""));
  if (!table["min"].is_number() || !table["max"].is_number() || !(least < most) ||
      std::max(-least, most) > 1e15)
    throw InputError("is a range, which needs the numbers min and max, with min below max");
  if (table.contains("log") && !table["log"].is_boolean())
    throw InputError("has log, which takes true or false");
  const bool logarithmic = table["log"].value_or(false);
  if (logarithmic && least <= 0) throw InputError("is logarithmic, so min must be above 0");
  const std::int64_t points =
      table.contains("points") ? table["points"].value_exact<std::int64_t>().value_or(0) : 5;
  if (points < 2 || points > 1000) throw InputError("has points, which takes 2 to 1000");
  if (dimension.flag && dimension.flag->kind != Flag::Kind::kInteger &&
      dimension.flag->kind != Flag::Kind::kNumber)
    throw InputError("takes no numbers, so it cannot be a range");

  const bool whole = dimension.flag ? dimension.flag->kind == Flag::Kind::kInteger
                                    : table["min"].is_integer() && table["max"].is_integer();
  if (whole && (least != std::round(least) || most != std::round(most)))
    throw InputError("takes whole numbers for min and max");
  dimension.interval = {least, most, logarithmic, whole};
  for (std::int64_t point = 0; point < points; ++point) {
    const double share = static_cast<double>(point) / static_cast<double>(points - 1);
    FlagValue value = Dimension::Interval{least, most, logarithmic}.at(share);
    if (point == 0 || point == points - 1) value = point == 0 ? least : most;
    if (whole) value = static_cast<std::int64_t>(std::llround(std::get<double>(value)));
    if (point == 0 || value != dimension.choices.back()) dimension.choices.push_back(value);
  }
}

void read_choices(const toml::node& node, Dimension& dimension) {
  if (const toml::table* table = node.as_table()) return read_interval(*table, dimension);
  if (!node.is_array()) return dimension.choices.push_back(value_of(node));
  if (node.as_array()->empty()) throw InputError("is an empty list");
  std::set<std::string> seen;
  for (const toml::node& item : *node.as_array()) {
    const std::string text = to_text(dimension.choices.emplace_back(value_of(item)));
    if (!seen.insert(text).second) throw InputError(fmt::format("has {} twice", text));
  }
}

/// A value of the right kind that no layer can take makes only its own trials fail.
void check_kind(const models::Definition& model, const std::string& setting) {
  const toml::table file = parse_toml(model.source, model.file);
  models::Fields fields(file, model.file);
  try {
    models::read_values(fields, model.file, setting);
  } catch (const InputError& error) {
    throw InputError(fmt::format("does not fit {}", error.what()));
  }
}

/// Reads the keys of a file one by one. Those that choose the model come first.
class KeyReader {
 public:
  explicit KeyReader(const Flags& base) : flags_(train_flags()) {
    if (base.has("model")) models_.push_back(find_model(base.required_text("model")));
  }

  Dimension read(const std::string& key, const toml::node& node) {
    Dimension dimension{.key = key, .flag = flag_for(key)};
    read_choices(node, dimension);
    if (key == "model") models_.clear();
    for (const FlagValue& choice : dimension.choices) check(dimension, to_text(choice));
    return dimension;
  }

  bool knows_a_model() const { return !models_.empty(); }

 private:
  bool is_model_value(const std::string& key) const {
    return knows_a_model() && std::all_of(models_.begin(), models_.end(), [&](const auto& model) {
             return std::count(model.values.begin(), model.values.end(), key) > 0;
           });
  }

  std::optional<Flag> flag_for(const std::string& key) {
    std::string name = key;
    std::replace(name.begin(), name.end(), '_', '-');
    if (is_searchable(name)) {
      if (is_model_value(key))
        throw InputError("is both a flag and a value of the model; rename that");
      const std::string setting = name == "batch" ? "global-batch" : name;
      if (!taken_.insert(setting).second) throw InputError("sets what another key has set");
      return *find_flag(flags_, name);
    }
    if (is_model_value(key)) return std::nullopt;
    if (find_flag(flags_, name) != nullptr)
      throw InputError("cannot be searched; give it on the command line");
    std::vector<FlagGroup> known = flags_;
    for (const std::string& value :
         knows_a_model() ? models_[0].values : std::vector<std::string>())
      known[0].flags.push_back({.name = value});
    throw InputError("is neither a flag of train nor a value of the model" +
                     suggest_flag(known, name, ""));
  }

  void check(const Dimension& dimension, const std::string& text) {
    if (dimension.flag) {
      dimension.flag->parse(text);
      if (dimension.flag->name == "augment") models::AugmentationChoice::parse(text);
      if (dimension.flag->name == "betas") models::Betas::parse(text);
      if (dimension.flag->name == "model") models_.push_back(find_model(text));
      return;
    }
    if (text.find_first_of(",=") != std::string::npos || text.empty())
      throw InputError("takes no text that is empty or holds , or =");
    for (const models::Definition& model : models_) check_kind(model, dimension.key + '=' + text);
  }

  std::vector<FlagGroup> flags_;
  std::vector<models::Definition> models_;
  std::set<std::string> taken_;
};

}  // namespace

Space::Space(const Path& path, const Flags& base) {
  const toml::table table = parse_toml(read_settings_text(path), path);
  if (table.empty()) reject_file(path, "has no key to search, such as: lr = [0.001, 0.01]");
  if (!table.contains("model")) base.required_text("model");
  std::multimap<std::uint32_t, std::string> keys;
  for (const auto& [key, node] : table)
    keys.emplace(key == "model" ? 0 : key.source().begin.line, key.str());

  KeyReader reader(base);
  for (const auto& [order, key] : keys) {
    try {
      dimensions_.push_back(reader.read(key, *table.get(key)));
    } catch (const InputError& error) {
      reject_file(path, fmt::format("line {}: {} {}", table.find(key)->first.source().begin.line,
                                    key, error.what()));
    }
  }
}

}  // namespace halay::search
