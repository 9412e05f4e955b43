#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/random.h"
#include "launcher/settings/flags.h"

namespace halay::search {

/// One value for each dimension. A dimension whose conditions do not hold has none.
using Candidate = std::vector<std::optional<FlagValue>>;

/// One key of a space file.
struct Dimension {
  struct Interval {
    double least = 0;
    double most = 0;
    bool logarithmic = false;
    bool whole = false;
    /// If this is above 0, the values are `least` plus its multiples, and `most` is one of them.
    double step = 0;

    /// Returns the value at a fraction from 0 to 1 of the way along the interval.
    FlagValue at(double share) const;
    /// Returns the fraction of the way at which `value` lies.
    double share_of(double value) const;
    /// Returns how many values the interval has, or 0 if it is continuous.
    std::int64_t count() const;
  };
  /// An earlier dimension must have one of these values.
  struct Condition {
    std::size_t dimension = 0;
    std::vector<FlagValue> values;
  };

  /// The key as the file spells it.
  std::string key;
  /// This is empty if the key is a value of the model file, or a command's.
  std::optional<Flag> flag;
  /// The values in the file, or an interval's points in a grid.
  std::vector<FlagValue> choices;
  std::optional<Interval> interval;
  std::vector<Condition> conditions;

  /// `earlier` has the values of the dimensions before this one, or more.
  bool applies_to(const Candidate& earlier) const;
  bool contains(const FlagValue& value) const;
  /// Returns a value at random, by `counter`.
  FlagValue draw(const Random& random, std::uint64_t counter) const;
};

/// Returns nothing for a text or a truth value.
std::optional<double> number_of(const FlagValue& value);

class Space {
 public:
  explicit Space(std::vector<Dimension> dimensions) : dimensions_(std::move(dimensions)) {}

  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  bool has_interval() const;
  bool contains(const Candidate& candidate) const;

  /// Throws InputError if they are too many.
  std::vector<Candidate> grid() const;
  Candidate draw(const Random& random) const;
  /// Returns a candidate at random that is not among `taken`, or nothing if it finds none.
  std::optional<Candidate> draw_new(const std::set<Candidate>& taken, const Random& random) const;
  /// Draws distinct candidates, so there may be fewer than `count`. A larger `count` gives the same
  /// ones first.
  std::vector<Candidate> draw(std::int64_t count, std::uint64_t seed) const;

 private:
  std::vector<Dimension> dimensions_;
};

/// The most trials of one launch.
inline constexpr std::int64_t kMostTrials = 100'000;

}  // namespace halay::search
