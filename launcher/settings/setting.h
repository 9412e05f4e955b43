#pragma once

#include <functional>
#include <optional>
#include <string>

#include "halay/models/definition.h"
#include "launcher/settings/flags.h"

namespace halay {

/// What a default can depend on.
struct DefaultContext {
  const Flags& given;
  const models::Recipe& recipe;
  int ranks = 1;
  /// The schema of the weights that the run starts from, or null.
  const Schema* initial = nullptr;
  /// The format of the run. The trials of a stored search keep the defaults of its format.
  std::int64_t format = kDataFormat;
  InputKind input = InputKind::kAny;

  /// Returns another setting's value, whether it is given or a default.
  template <class T>
  T get(const std::string& name) const {
    return std::get<T>(value_of(name));
  }

  FlagValue value_of(const std::string& name) const;
};

struct Default {
  /// How the help and the manual describe the default. If this is empty, they show none.
  std::string text;
  /// If this is empty, a setting that is not given has no value.
  std::function<FlagValue(const DefaultContext&)> value;
};

enum class OnResume : std::uint8_t {
  /// The setting decides the result. It is always saved, and another value is refused.
  kFixed,
  /// A value that is given is saved, and holds until a later launch gives another.
  kKept,
  /// The setting is not saved.
  kThisLaunch
};

enum class InSearch : std::uint8_t {
  /// A space file may vary it, and it is part of each trial's identity.
  kVaries,
  /// It is part of each trial's identity, but cannot be a key of a space file.
  kInTrial,
  /// It says which data all trials use, so best.toml repeats it.
  kChoosesData,
  /// It holds for the whole search, and changes no result.
  kShared,
  kRefused
};

/// A setting of `train`. The flags, config files, checkpoints, search, completion and the manual's
/// table all follow from this.
struct Setting {
  Flag flag;
  /// A kFixed setting needs a default with a value.
  Default by_default;

  OnResume on_resume = OnResume::kFixed;
  /// The value for a stored run that is older than this kFixed setting. It must give the behaviour
  /// of that time, whatever today's default is. Without it, such a run cannot resume.
  Default if_absent;
  /// The manual shows this in place of the usual words for `on_resume`.
  std::string resume_note;

  /// If this is empty, a kFixed setting is kVaries and any other is kShared.
  std::optional<InSearch> in_search;
  /// Whether a model file's `[recipe]` has a key of this name.
  bool in_recipe = false;
  /// Whether ranks may be given different values. Otherwise a job refuses that.
  bool may_differ_by_rank = false;
  /// Whether the value is the path of something that is read. Ranks may have different paths, and
  /// a saved path is absolute.
  bool is_input_path = false;
  /// Another setting that decides the same thing. If either is given, a config file's or a stored
  /// run's value for the other is dropped.
  std::string alternative_to;
  /// Whether this is the switch --no-NAME that turns `alternative_to` off.
  bool negates = false;

  InSearch search_role() const {
    return in_search.value_or(on_resume == OnResume::kFixed ? InSearch::kVaries
                                                            : InSearch::kShared);
  }
};

struct SettingGroup {
  std::string title;
  std::vector<Setting> settings;
};

}  // namespace halay
