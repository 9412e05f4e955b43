#pragma once

#include <algorithm>

#include "halay/base/clock.h"

namespace halay {

/// Times a wait for a timeout. It leaves out the time in which this process was itself stopped,
/// as by `scontrol suspend`, since that says nothing about those it waits for.
class WaitClock {
 public:
  /// The owner reads the clock more often than this, unless it is stopped.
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
