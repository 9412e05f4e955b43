#pragma once

#include <cstdint>

#include "halay/base/random.h"

namespace halay::test {

/// Draws the cases of a property test. A seed gives the same cases on every machine.
class CaseGenerator {
 public:
  explicit CaseGenerator(std::uint64_t seed) : random_(seed, RandomPurpose::kSyntheticData) {}

  /// Returns a whole number from `least` to `most`, both included.
  template <class Integer = std::int64_t>
  Integer between(std::int64_t least, std::int64_t most) {
    return static_cast<Integer>(least + random_.below(draws_++, most - least + 1));
  }

  bool coin() { return between(0, 1) == 1; }

 private:
  Random random_;
  std::uint64_t draws_ = 0;
};

}  // namespace halay::test
