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

    /// Returns the value at a fraction from 0 to 1 of the way along the interval.
    FlagValue at(double share) const;
  };

  /// The key as the file spells it.
  std::string key;
  /// This is empty if the key is a value of the model file.
  std::optional<Flag> flag;
  /// The values in the file, or an interval's points in a grid.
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
  /// Draws distinct candidates, so there may be fewer than `count`. A larger `count` gives the same
  /// ones first.
  std::vector<Candidate> draw(std::int64_t count, std::uint64_t seed) const;

  /// Returns the flags of `train` for a candidate, which are `base` with the candidate's values.
  Flags flags_of(const Candidate& candidate, Flags base) const;

 private:
  std::vector<Dimension> dimensions_;
};

/// Returns whether the flag may be a key of a space file.
bool is_searchable(const std::string& flag);

}  // namespace halay::search
