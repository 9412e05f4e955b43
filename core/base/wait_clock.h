#pragma once

#include <algorithm>

#include "halay/base/clock.h"

namespace halay {

/// Measures a wait for a timeout. It leaves out time during which this process was itself
/// suspended, as by `scontrol suspend`, since that time says nothing about its peers.
class WaitClock {
 public:
  /// A gap between two reads counts for at most this long, so the owner must read the clock more
  /// often.
  static constexpr Seconds kLongestGap{0.25};

  WaitClock() = default;
  explicit WaitClock(Seconds longest_gap) : longest_gap_(longest_gap) {}

  Seconds read() { return waited_ += std::min(since_read_.restart(), longest_gap_); }

 private:
  Seconds longest_gap_ = kLongestGap;
  Stopwatch since_read_;
  Seconds waited_{};
};

}  // namespace halay
