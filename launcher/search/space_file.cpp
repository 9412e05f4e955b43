#include "launcher/search/space_file.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/toml_file.h"
#include "halay/base/errors.h"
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

/// Gives an interval its step, and ends it at its last value.
void read_step(const toml::table& table, Dimension::Interval& interval) {
  constexpr double kMostSteps = 1e7;
  const double step = table["step"].value_or(0.0);
  if (std::isnan(step) || step <= 0 || step > interval.most - interval.least)
    throw InputError("has step, which takes a number above 0 and at most max - min");
  if (interval.logarithmic) throw InputError("has both log and step; drop one");
  if (interval.whole && step != std::round(step)) throw InputError("takes a whole number for step");
  const double steps = std::floor((interval.most - interval.least) / step + 1e-9);
  if (steps > kMostSteps) throw InputError("has over ten million steps; drop step");
  interval.step = step;
  interval.most = interval.least + steps * step;
  interval.most = number_of(interval.at(1)).value();
}

/// Returns an interval's values in a grid.
std::vector<FlagValue> points_of(const Dimension::Interval& interval, std::int64_t points) {
  std::vector<FlagValue> values;
  for (std::int64_t point = 0; point < points; ++point) {
    const double share = static_cast<double>(point) / static_cast<double>(points - 1);
    FlagValue value =
        Dimension::Interval{interval.least, interval.most, interval.logarithmic}.at(share);
    if (point == 0 || point == points - 1) value = point == 0 ? interval.least : interval.most;
    if (interval.step > 0) {
      value = interval.at(interval.share_of(std::lerp(interval.least, interval.most, share)));
    } else if (interval.whole) {
      value = static_cast<std::int64_t>(std::llround(std::get<double>(value)));
    }
    if (point == 0 || value != values.back()) values.push_back(value);
  }
  return values;
}

void read_interval(const toml::table& table, Dimension& dimension) {
  for (const auto& [key, node] : table) {
    if (key != "min" && key != "max" && key != "log" && key != "step" && key != "points" &&
        key != "when")
      throw InputError(fmt::format(
          "is a range, which has min, max, log, step, points and when, but no {}", key.str()));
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
                                    : table["min"].is_integer() && table["max"].is_integer() &&
                                          !table["step"].is_floating_point();
  if (whole && (least != std::round(least) || most != std::round(most)))
    throw InputError("takes whole numbers for min and max");
  Dimension::Interval& interval =
      dimension.interval.emplace(Dimension::Interval{least, most, logarithmic, whole});
  if (table.contains("step")) read_step(table, interval);
  // A grid takes every step, and refuses a count above its limit.
  const bool takes_all = interval.step > 0 && !table.contains("points");
  dimension.choices =
      points_of(interval, takes_all ? std::min(interval.count(), kMostTrials + 1) : points);
}

/// Reads a list of distinct values, or a single one.
std::vector<FlagValue> read_list(const toml::node& node) {
  if (!node.is_array()) return {value_of(node)};
  if (node.as_array()->empty()) throw InputError("is an empty list");
  std::vector<FlagValue> values;
  std::set<std::string> seen;
  for (const toml::node& item : *node.as_array()) {
    const std::string text = to_text(values.emplace_back(value_of(item)));
    if (!seen.insert(text).second) throw InputError(fmt::format("has {} twice", text));
  }
  return values;
}

void read_choices(const toml::node& node, Dimension& dimension) {
  const toml::table* table = node.as_table();
  if (table != nullptr && !table->contains("values")) return read_interval(*table, dimension);
  if (table != nullptr && table->size() > (table->contains("when") ? 2U : 1U))
    throw InputError("has values, beside which it takes only when");
  dimension.choices = read_list(table != nullptr ? *table->get("values") : node);
}

/// Returns the condition that one of the `earlier` dimensions, `key`, has one of the `wanted`
/// values.
Dimension::Condition read_condition(std::string_view key, const toml::node& wanted,
                                    const std::vector<Dimension>& earlier) {
  const auto other = std::ranges::find(earlier, key, &Dimension::key);
  if (other == earlier.end())
    throw InputError(fmt::format("depends on {}, which is not a key above it", key));
  if (other->interval && other->interval->count() == 0)
    throw InputError(fmt::format("depends on {}, which is a range without steps", key));
  Dimension::Condition condition{static_cast<std::size_t>(other - earlier.begin())};
  for (const FlagValue& value : read_list(wanted)) {
    // 1 and 1.0 are the same number, and the condition takes it as the other key has it.
    const auto found = std::ranges::find(other->choices, to_text(value), to_text);
    if (found == other->choices.end() && !other->contains(value))
      throw InputError(
          fmt::format("depends on {0} being {1}, but {0} never is", key, to_text(value)));
    condition.values.push_back(found != other->choices.end() ? *found : value);
  }
  return condition;
}

/// Reads the keys of a file in their order, but a model first. `read_key` does all but conditions.
std::vector<Dimension> read_dimensions(
    const toml::table& table, const Path& path,
    const std::function<Dimension(const std::string&, const toml::node&)>& read_key) {
  if (table.empty()) reject_file(path, "has no key to search, such as: lr = [0.001, 0.01]");
  std::multimap<std::uint32_t, std::string> keys;
  for (const auto& [key, node] : table)
    keys.emplace(key == "model" && !node.is_table() ? 0 : key.source().begin.line, key.str());
  std::vector<Dimension> dimensions;
  for (const auto& [order, key] : keys) {
    try {
      Dimension dimension = read_key(key, *table.get(key));
      if (const auto when = table[key]["when"]) {
        if (!when.is_table())
          throw InputError("has when, which takes a table such as { optimizer = \"sgd\" }");
        for (const auto& [other, wanted] : *when.as_table())
          dimension.conditions.push_back(read_condition(other.str(), wanted, dimensions));
      }
      dimensions.push_back(std::move(dimension));
    } catch (const InputError& error) {
      reject_file(path, fmt::format("line {}: {} {}", table.find(key)->first.source().begin.line,
                                    key, error.what()));
    }
  }
  return dimensions;
}

/// Returns false, and moves nothing, if another dimension depends on the one at `place`.
bool move_to_end(std::vector<Dimension>& dimensions, std::size_t place) {
  for (const Dimension& dimension : dimensions) {
    if (std::ranges::count(dimension.conditions, place, &Dimension::Condition::dimension) > 0)
      return false;
  }
  const auto moved = dimensions.begin() + static_cast<std::ptrdiff_t>(place);
  std::rotate(moved, moved + 1, dimensions.end());
  for (Dimension& dimension : dimensions) {
    for (Dimension::Condition& condition : dimension.conditions)
      condition.dimension -= condition.dimension > place ? 1 : 0;
  }
  return true;
}

/// Makes a flag that only some optimizers or schedules use depend on the key that chooses those, so
/// that no trial is trained twice. A key moves behind the one that it depends on.
void imply_conditions(std::vector<Dimension>& dimensions) {
  struct Use {
    std::string flag;
    std::string chooser;
    std::vector<FlagValue> users;
  };
  const auto place_of = [&](const std::string& flag) -> std::size_t {
    const auto is_it = [&](const Dimension& each) { return each.flag && each.flag->name == flag; };
    return std::ranges::find_if(dimensions, is_it) - dimensions.begin();
  };
  for (const Use& use :
       {Use{"momentum", "optimizer", {"sgd", "rmsprop"}},
        Use{"betas", "optimizer", {"adam", "adamw"}}, Use{"min-lr", "lr-schedule", {"cosine"}}}) {
    const std::size_t place = place_of(use.flag);
    if (std::max(place, place_of(use.chooser)) == dimensions.size()) continue;
    if (place < place_of(use.chooser) && !move_to_end(dimensions, place)) continue;
    dimensions[place_of(use.flag)].conditions.push_back({place_of(use.chooser), use.users});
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

bool is_searchable(const std::string& flag) {
  const Setting* setting = find_setting(flag);
  return setting != nullptr && setting->search_role() == InSearch::kVaries;
}

/// Reads the keys of a model's space one by one. Those that choose the model come first.
class KeyReader {
 public:
  explicit KeyReader(const Flags& base) : flags_(train_flags()) {
    if (base.has("model")) models_.push_back(find_model(base.required_text("model")));
  }

  Dimension read(const std::string& key, const toml::node& node) {
    Dimension dimension{.key = key, .flag = flag_for(key)};
    read_choices(node, dimension);
    if (key == "model" && node.is_table()) throw InputError("takes a list, and no table");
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

Space read_model_space(const Path& path, const Flags& base, bool implies_conditions) {
  const toml::table table = parse_toml(read_settings_text(path), path);
  if (!table.empty() && !table.contains("model")) base.required_text("model");
  KeyReader reader(base);
  std::vector<Dimension> dimensions =
      read_dimensions(table, path, std::bind_front(&KeyReader::read, &reader));
  if (implies_conditions) imply_conditions(dimensions);
  return Space(std::move(dimensions));
}

Space read_command_space(const Path& path) {
  const auto read_key = [](const std::string& key, const toml::node& node) {
    if (key.empty() || key.find_first_of("{}") != std::string::npos)
      throw InputError("cannot stand between braces; rename it");
    if (key == "out") throw InputError("is taken, since {out} is a trial's own folder; rename it");
    Dimension dimension{.key = key};
    read_choices(node, dimension);
    for (const FlagValue& choice : dimension.choices) {
      if (to_text(choice).find('\0') != std::string::npos)
        throw InputError("has a NUL character, which no argument can hold");
    }
    return dimension;
  };
  return Space(read_dimensions(parse_toml(read_settings_text(path), path), path, read_key));
}

}  // namespace halay::search
