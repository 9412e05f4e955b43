#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace halay {

using FlagValue = std::variant<bool, std::int64_t, double, std::string>;

/// Returns the value as a user would write it.
std::string to_text(const FlagValue& value);

/// Describes a flag for the parser, for config files and for the help.
struct Flag {
  enum class Kind : std::uint8_t { kSwitch, kInteger, kNumber, kText };

  std::string name;
  Kind kind = Kind::kSwitch;
  /// The help shows this for the value, such as "N" or "FILE".
  std::string placeholder;
  std::string help;
  /// Numbers must lie between these, both included.
  double least = 0;
  double most = std::numeric_limits<double>::max();
  /// If this is not empty, it lists the only texts that are allowed.
  std::vector<std::string> choices;
  /// Whether a text may be empty, or look like a flag.
  bool any_text = false;
  /// If a list flag is given several times, this joins its values. For other flags the last wins.
  char separator = 0;

  /// Throws an InputError that says what the flag takes; the caller adds where it stood.
  FlagValue parse(const std::string& text) const;
};

Flag switch_flag(std::string name, std::string help);
Flag text_flag(std::string name, std::string placeholder, std::string help);
Flag list_flag(std::string name, std::string help, char separator = ',');
Flag choice_flag(std::string name, std::vector<std::string> choices, const std::string& help);
Flag integer_flag(std::string name, double least, std::string help, double most = 1e12);
Flag number_flag(std::string name, std::string help, double least = 0, double most = 1e30);

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

/// Returns null if there is no such flag.
const Flag* find_flag(const std::vector<FlagGroup>& groups, const std::string& name);

/// Returns a text such as "; did you mean <prefix>epochs?" if a flag is spelled nearly like `name`.
std::string suggest_flag(const std::vector<FlagGroup>& groups, const std::string& name,
                         const std::string& prefix);

/// Each entry lists flags that decide one thing in different ways.
using Alternatives = std::vector<std::vector<std::string>>;

/// The flags that were given, by name.
struct Flags {
  std::map<std::string, FlagValue> values;
  std::vector<std::string> operands;

  bool has(const std::string& name) const { return values.contains(name); }
  bool on(const std::string& name) const { return get<bool>(name).value_or(false); }

  template <class T>
  std::optional<T> get(const std::string& name) const {
    const auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional(std::get<T>(found->second));
  }

  /// Leaves `target` as it is if the flag is missing.
  template <class T>
  void read(const std::string& name, T& target) const {
    target = get<T>(name).value_or(target);
  }

  /// Returns the enumerator up to `last` whose `name_of` the flag gives, or else the first one.
  template <class Enum>
  Enum enumerator(const std::string& name, Enum last) const {
    for (int value = 0; value <= static_cast<int>(last); ++value) {
      if (get<std::string>(name) == name_of(static_cast<Enum>(value)))
        return static_cast<Enum>(value);
    }
    return {};
  }

  /// Adds each of `defaults` unless it, or an alternative to it, is given here.
  void add_defaults(Flags defaults, const Alternatives& alternatives = {});

  /// Throws InputError if the flag is missing.
  std::string required_text(const std::string& name) const;
};

}  // namespace halay
