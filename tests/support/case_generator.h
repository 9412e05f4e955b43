#pragma once

#include <cstdint>
#include <random>

namespace halay::test {

/// Draws the cases of a property test. A seed gives the same cases on every machine.
class CaseGenerator {
 public:
  explicit CaseGenerator(std::uint64_t seed) : engine_(seed) {}

  /// Returns a whole number from `least` to `most`, both included.
  template <class Integer = std::int64_t>
  Integer between(std::int64_t least, std::int64_t most) {
    // The standard's distributions differ between libraries, but its engines do not.
    const auto count = static_cast<std::uint64_t>(most - least + 1);
    return static_cast<Integer>(least + static_cast<std::int64_t>(engine_() % count));
  }

  bool coin() { return between(0, 1) == 1; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace halay::test
