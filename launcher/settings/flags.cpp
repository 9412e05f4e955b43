#include "launcher/settings/flags.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/base/text.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

template <class Number>
Number parse_number(const Flag& flag, const std::string& text, std::string_view kind) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] =
      std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
  const bool is_number = stop == end && error != std::errc::invalid_argument && !std::isnan(value);
  if (!is_number) throw InputError(fmt::format("takes {}, not '{}'", kind, text));
  if (error != std::errc()) throw InputError(fmt::format("cannot hold {}", text));
  if (static_cast<double>(value) < flag.least) {
    throw InputError(fmt::format("must be at least {:.15g}, not {}", flag.least, text));
  }
  if (static_cast<double>(value) > flag.most) {
    throw InputError(fmt::format("must be at most {:.15g}, not {}", flag.most, text));
  }
  return value;
}

std::size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replace = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replace, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string to_text(const FlagValue& value) {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

FlagValue Flag::parse(const std::string& text) const {
  if (kind == Kind::kInteger) return parse_number<std::int64_t>(*this, text, "a whole number");
  if (kind == Kind::kNumber) return parse_number<double>(*this, text, "a number");
  if (kind == Kind::kSwitch) {
    if (text == "true" || text == "false") return text == "true";
    throw InputError(fmt::format("is a switch: true or false, not '{}'", text));
  }
  if (text.empty() && !any_text) throw InputError("needs a value");
  if (choices.empty()) return text;
  if (std::find(choices.begin(), choices.end(), lower_case(text)) == choices.end())
    throw InputError(fmt::format("takes {}, not '{}'", alternatives(choices), text));
  return lower_case(text);
}

Flag switch_flag(std::string name, std::string help) {
  return {.name = std::move(name), .help = std::move(help)};
}

Flag text_flag(std::string name, std::string placeholder, std::string help) {
  return {std::move(name), Flag::Kind::kText, std::move(placeholder), std::move(help)};
}

Flag list_flag(std::string name, std::string help, char separator) {
  Flag flag = text_flag(std::move(name), "LIST", std::move(help));
  flag.separator = separator;
  return flag;
}

Flag choice_flag(std::string name, std::vector<std::string> choices, const std::string& help) {
  Flag flag = text_flag(std::move(name), "NAME", alternatives(choices) + ". " + help);
  flag.choices = std::move(choices);
  return flag;
}

Flag integer_flag(std::string name, double least, std::string help, double most) {
  return {std::move(name), Flag::Kind::kInteger, "N", std::move(help), least, most};
}

Flag number_flag(std::string name, std::string help, double least, double most) {
  return {std::move(name), Flag::Kind::kNumber, "X", std::move(help), least, most};
}

const Flag* find_flag(const std::vector<FlagGroup>& groups, const std::string& name) {
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      if (flag.name == name) return &flag;
    }
  }
  return nullptr;
}

std::string suggest_flag(const std::vector<FlagGroup>& groups, const std::string& name,
                         const std::string& prefix) {
  std::size_t nearest = std::min<std::size_t>(name.size() / 2, 2) + 1;
  std::string suggestion;
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      const bool extends = (name.starts_with(flag.name) && name.size() <= flag.name.size() + 5) ||
                           flag.name.starts_with(name);
      const std::size_t distance =
          std::min<std::size_t>(edit_distance(name, flag.name), extends ? 2 : 3);
      if (distance >= nearest) continue;
      nearest = distance;
      suggestion = fmt::format("; did you mean {}{}?", prefix, flag.name);
    }
  }
  return suggestion;
}

void Flags::add_defaults(Flags defaults, const Alternatives& alternatives) {
  for (const std::vector<std::string>& names : alternatives) {
    if (std::none_of(names.begin(), names.end(), [&](const auto& name) { return has(name); }))
      continue;
    for (const std::string& name : names) defaults.values.erase(name);
  }
  values.merge(defaults.values);
}

std::string Flags::required_text(const std::string& name) const {
  const std::optional<std::string> text = get<std::string>(name);
  if (!text) throw InputError(fmt::format("--{} is required", name));
  return *text;
}

}  // namespace halay
