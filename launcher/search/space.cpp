#include "launcher/search/space.h"

#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "core/base/random.h"
#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/settings/settings.h"

namespace halay::search {

bool is_searchable(const std::string& flag) {
  const Setting* setting = find_setting(flag);
  return setting != nullptr && setting->search_role() == InSearch::kVaries;
}

FlagValue Dimension::Interval::at(double share) const {
  // Each whole number gets its fair part of the way.
  const double margin = whole ? 0.499 : 0;
  const double low = least - margin;
  const double high = most + margin;
  double value = logarithmic ? low * std::pow(high / low, share) : std::lerp(low, high, share);
  if (whole) return static_cast<std::int64_t>(std::llround(value));
  // Four digits keep it readable, unless the interval is narrower than they can tell.
  if (const std::string digits = fmt::format("{:.4g}", value); most - least > 0.05 * std::abs(most))
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return std::clamp(value, least, most);
}

bool Space::has_interval() const {
  return std::any_of(dimensions_.begin(), dimensions_.end(),
                     [](const Dimension& dimension) { return dimension.interval.has_value(); });
}

std::vector<Candidate> Space::grid() const {
  constexpr std::size_t kMostTrials = 100'000;
  std::vector<Candidate> candidates(1);
  for (const Dimension& dimension : dimensions_) {
    if (candidates.size() * dimension.choices.size() > kMostTrials) {
      throw InputError(fmt::format(
          "the grid has over {} trials; draw some with --method random --trials N", kMostTrials));
    }
    std::vector<Candidate> longer;
    for (const Candidate& start : candidates) {
      for (const FlagValue& choice : dimension.choices)
        longer.emplace_back(start).push_back(choice);
    }
    candidates = std::move(longer);
  }
  return candidates;
}

std::vector<Candidate> Space::draw(std::int64_t count, std::uint64_t seed) const {
  std::vector<Candidate> candidates;
  std::set<Candidate> seen;
  for (std::int64_t attempt = 0; attempt < 100 * count && std::ssize(candidates) < count;
       ++attempt) {
    const Random random = Random(seed, RandomPurpose::kSearch).fork(attempt);
    Candidate candidate;
    for (const Dimension& dimension : dimensions_) {
      const std::size_t counter = candidate.size();
      candidate.push_back(
          dimension.interval
              ? dimension.interval->at(random.uniform(counter))
              : dimension.choices[random.below(counter, std::ssize(dimension.choices))]);
    }
    if (seen.insert(candidate).second) candidates.push_back(std::move(candidate));
  }
  return candidates;
}

Flags Space::flags_of(const Candidate& candidate, Flags base) const {
  std::vector<std::string> values = split_list(base.get<std::string>("set").value_or(""));
  Flags own;
  for (std::size_t index = 0; index < dimensions_.size(); ++index) {
    const Dimension& dimension = dimensions_[index];
    const std::string text = to_text(candidate[index]);
    if (dimension.flag) {
      own.values[dimension.flag->name] = dimension.flag->parse(text);
    } else {
      values.push_back(dimension.key + '=' + text);
    }
  }
  if (!values.empty()) own.values["set"] = fmt::to_string(fmt::join(values, ","));
  if (own.has("no-augment") && !own.on("no-augment") && base.has("augment"))
    own.values.emplace("augment", base.values.at("augment"));
  own.add_defaults(std::move(base), alternative_settings());
  return own;
}

}  // namespace halay::search
