#pragma once

#include "halay/base/clock.h"

namespace halay {

/// Pauses a polling loop that has seen nothing happen for `idle`. A short wait only yields the
/// core, which keeps latency low; a long one sleeps for a small fraction of its length so far.
void back_off(Seconds idle);

}  // namespace halay
