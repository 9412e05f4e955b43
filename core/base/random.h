#pragma once

#include <cstdint>

namespace halay {

/// Says what a random number is for. Each purpose has its own stream.
enum class RandomPurpose : std::uint8_t {
  kWeights,
  kOrder,
  kHoldOut,
  kDropout,
  kSyntheticData,
  kAugmentation,
  kSampling,
  kFolds,
  kSearch
};

/// Generates counter-based random numbers (SplitMix64). A value is a pure function of the seed and
/// a sequence of counters, so it is the same on any rank, thread, device and standard library.
class Random {
 public:
  constexpr Random(std::uint64_t seed, RandomPurpose purpose)
      : key_(scramble(scramble(seed) + static_cast<std::uint64_t>(purpose))) {}

  constexpr std::uint64_t bits(std::uint64_t counter) const {
    return scramble(key_ + counter * kGoldenRatio);
  }

  /// Returns an independent stream, such as one for each step or layer.
  constexpr Random fork(std::uint64_t counter) const { return Random(bits(counter)); }

  /// Returns a value in [0, 1).
  constexpr float uniform(std::uint64_t counter) const {
    return static_cast<float>(bits(counter) >> 40U) * 0x1p-24F;
  }

  /// Returns a value in [0, bound). The bias, bound / 2^64, is too small to observe.
  constexpr std::int64_t below(std::uint64_t counter, std::int64_t bound) const {
    return static_cast<std::int64_t>(bits(counter) % static_cast<std::uint64_t>(bound));
  }

 private:
  static constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15ULL;

  explicit constexpr Random(std::uint64_t key) : key_(key) {}

  static constexpr std::uint64_t scramble(std::uint64_t x) {
    x += kGoldenRatio;
    x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31U);
  }

  std::uint64_t key_;
};

}  // namespace halay
