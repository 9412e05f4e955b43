#pragma once

#include <chrono>
#include <cmath>

namespace halay {

/// Returns the seconds since 1970, to the millisecond.
inline double unix_time() {
  const std::chrono::duration<double, std::milli> now =
      std::chrono::system_clock::now().time_since_epoch();
  return std::round(now.count()) / 1000;
}

}  // namespace halay
