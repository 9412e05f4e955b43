#pragma once

#include <vector>

#include "halay/comm/collective.h"

namespace halay::collectives {

/// Runs an average in a wider type, where the sum could overflow although the average fits.
class Widening {
 public:
  /// `sums_at_once` tells that no partial sum would be stored.
  static bool is_needed(const Collective& collective, bool sums_at_once);

  /// The collective to run in its place. `narrow` must stay until `end`.
  const Collective& begin(const Collective& narrow);
  /// Gives the narrow buffer the result.
  void end();

 private:
  BufferView narrow_;
  Collective wide_;
  std::vector<std::int64_t> storage_;
};

}  // namespace halay::collectives
