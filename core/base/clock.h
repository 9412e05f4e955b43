#pragma once

#include <chrono>

namespace halay {

using Seconds = std::chrono::duration<double>;

class Stopwatch {
 public:
  Seconds elapsed() const { return Clock::now() - start_; }

  /// Returns the elapsed time and starts again.
  Seconds restart() {
    const Clock::time_point previous = start_;
    start_ = Clock::now();
    return start_ - previous;
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Pauses a polling loop that has seen nothing happen for `idle`. A short wait only yields the
/// core, which keeps latency low; a long one sleeps for a small fraction of its length so far.
void back_off(Seconds idle);

}  // namespace halay
