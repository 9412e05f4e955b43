#pragma once

#include <vector>

#include "halay/comm/collective.h"

namespace halay::collectives {

/// Runs an average in a wider type, for types in which the sum could overflow although the average
/// fits.
class Widening {
 public:
  /// `sums_at_once` means that all terms are added in one pass, so that no partial sum is stored in
  /// the narrow type.
  static bool is_needed(const Collective& collective, bool sums_at_once);

  /// Returns the collective to run in place of `narrow`, whose buffer must stay alive until `end`.
  const Collective& begin(const Collective& narrow);
  /// Converts the result back into the original buffer.
  void end();

 private:
  BufferView narrow_;
  Collective wide_;
  std::vector<std::int64_t> storage_;
};

}  // namespace halay::collectives
