#include "core/base/back_off.h"

#include <algorithm>
#include <thread>

namespace halay {

void back_off(Seconds idle) {
  constexpr Seconds kYieldFor{5e-3};
  constexpr Seconds kLongestSleep{1e-3};
  if (idle < kYieldFor) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min(idle / 100, kLongestSleep));
  }
}

}  // namespace halay
