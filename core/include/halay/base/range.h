#pragma once

#include <algorithm>
#include <cstdint>

namespace halay {

/// The half-open interval of indices [begin, end).
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool overlaps(const Range& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
  /// Returns the intersection of the two ranges, which may be empty.
  constexpr Range overlap(const Range& other) const {
    const std::int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  bool operator==(const Range&) const = default;
};

/// Cuts `total` items into `parts` consecutive ranges and returns number `part`. The first `total %
/// parts` ranges get one extra item.
constexpr Range share_of(std::int64_t total, std::int64_t parts, std::int64_t part) {
  const std::int64_t base = total / parts;
  const std::int64_t spare = total % parts;
  const std::int64_t begin = part * base + std::min(part, spare);
  return {begin, begin + base + (part < spare ? 1 : 0)};
}

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace halay
