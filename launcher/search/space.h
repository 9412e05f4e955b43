#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/files.h"
#include "launcher/settings/flags.h"

namespace halay::search {

/// One key of a space file.
struct Dimension {
  struct Interval {
    double least = 0;
    double most = 0;
    bool logarithmic = false;
    bool whole = false;

    /// The value so far along it, from 0 to 1.
    FlagValue at(double share) const;
  };

  /// As it is written.
  std::string key;
  /// Empty for a value of the model file.
  std::optional<Flag> flag;
  /// As they are written. For an interval, its points in a grid.
  std::vector<FlagValue> choices;
  std::optional<Interval> interval;
};

/// One value for each dimension.
using Candidate = std::vector<FlagValue>;

class Space {
 public:
  /// `base` has the search's own flags. Throws an InputError that names the line of a mistake.
  Space(const Path& path, const Flags& base);

  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  bool has_interval() const;

  /// Throws InputError if they are too many.
  std::vector<Candidate> grid() const;
  /// All different, so perhaps fewer. A larger `count` gives the same ones first.
  std::vector<Candidate> draw(std::int64_t count, std::uint64_t seed) const;

  /// The flags of `train` for a candidate: `base`, with its values in their places.
  Flags flags_of(const Candidate& candidate, Flags base) const;

 private:
  std::vector<Dimension> dimensions_;
};

/// Whether the flag can make a trial's result differ, and so may be a key of a space.
bool is_searchable(const std::string& flag);

}  // namespace halay::search
