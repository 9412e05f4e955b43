#include "launcher/search/space.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::search {
namespace {

/// Each whole number gets its fair part of the way.
constexpr double kWholeMargin = 0.499;

double rounded(double value, int digits) {
  const std::string text = fmt::format("{:.{}g}", value, digits);
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace

std::optional<double> number_of(const FlagValue& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  if (const auto* number = std::get_if<double>(&value)) return *number;
  return std::nullopt;
}

std::int64_t Dimension::Interval::count() const {
  if (step == 0 && !whole) return 0;
  return std::llround((most - least) / (step > 0 ? step : 1)) + 1;
}

FlagValue Dimension::Interval::at(double share) const {
  if (step > 0) {
    const auto values = static_cast<double>(count());
    const double value = least + step * std::min(std::floor(share * values), values - 1);
    if (whole) return static_cast<std::int64_t>(std::llround(value));
    // Without rounding, the steps of 0.1 from -0.3 would miss both 0 and 0.3.
    return std::abs(value) < 1e-9 * step ? 0 : rounded(value, 12);
  }
  const double margin = whole ? kWholeMargin : 0;
  const double low = least - margin;
  const double high = most + margin;
  const double value =
      logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
  if (whole) return static_cast<std::int64_t>(std::llround(value));
  // Four digits keep it readable, unless the interval is narrower than they can tell.
  return std::clamp(most - least > 0.05 * std::abs(most) ? rounded(value, 4) : value, least, most);
}

double Dimension::Interval::share_of(double value) const {
  const double margin = step > 0 ? step / 2 : whole ? kWholeMargin : 0;
  const double low = least - margin;
  const double high = most + margin;
  return logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

bool Dimension::applies_to(const Candidate& earlier) const {
  return std::ranges::all_of(conditions, [&](const Condition& condition) {
    const std::optional<FlagValue>& value = earlier[condition.dimension];
    return value && std::ranges::count(condition.values, *value) > 0;
  });
}

bool Dimension::contains(const FlagValue& value) const {
  if (!interval) return std::ranges::count(choices, value) > 0;
  const std::optional<double> number = number_of(value);
  if (!number || *number < interval->least || *number > interval->most) return false;
  return interval->count() == 0 || number_of(interval->at(interval->share_of(*number))) == number;
}

FlagValue Dimension::draw(const Random& random, std::uint64_t counter) const {
  return interval ? interval->at(random.uniform(counter))
                  : choices[random.below(counter, std::ssize(choices))];
}

bool Space::has_interval() const {
  return std::ranges::any_of(
      dimensions_, [](const Dimension& dimension) { return dimension.interval.has_value(); });
}

bool Space::contains(const Candidate& candidate) const {
  for (std::size_t index = 0; index < dimensions_.size(); ++index) {
    const std::optional<FlagValue>& value = candidate[index];
    if (dimensions_[index].applies_to(candidate) != value.has_value()) return false;
    if (value && !dimensions_[index].contains(*value)) return false;
  }
  return true;
}

std::vector<Candidate> Space::grid() const {
  std::vector<Candidate> candidates(1);
  for (const Dimension& dimension : dimensions_) {
    std::vector<Candidate> longer;
    for (const Candidate& start : candidates) {
      if (!dimension.applies_to(start)) {
        longer.emplace_back(start).emplace_back();
        continue;
      }
      if (std::ssize(longer) + std::ssize(dimension.choices) > kMostTrials) {
        throw InputError(fmt::format(
            "the grid has over {} trials; draw some with --method random --trials N", kMostTrials));
      }
      for (const FlagValue& choice : dimension.choices)
        longer.emplace_back(start).emplace_back(choice);
    }
    candidates = std::move(longer);
  }
  return candidates;
}

Candidate Space::draw(const Random& random) const {
  Candidate candidate;
  for (const Dimension& dimension : dimensions_) {
    candidate.push_back(dimension.applies_to(candidate)
                            ? std::optional(dimension.draw(random, candidate.size()))
                            : std::nullopt);
  }
  return candidate;
}

std::optional<Candidate> Space::draw_new(const std::set<Candidate>& taken,
                                         const Random& random) const {
  // A space that is all but used up takes about as many draws as it has candidates.
  for (std::size_t attempt = 0; attempt < 100 + 20 * taken.size(); ++attempt) {
    if (Candidate candidate = draw(random.fork(attempt)); !taken.contains(candidate))
      return candidate;
  }
  return std::nullopt;
}

std::vector<Candidate> Space::draw(std::int64_t count, std::uint64_t seed) const {
  std::vector<Candidate> candidates;
  std::set<Candidate> seen;
  for (std::int64_t attempt = 0; attempt < 100 * count && std::ssize(candidates) < count;
       ++attempt) {
    Candidate candidate = draw(Random(seed, RandomPurpose::kSearch).fork(attempt));
    if (seen.insert(candidate).second) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

}  // namespace halay::search
