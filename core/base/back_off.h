#pragma once

#include "halay/base/clock.h"

namespace halay {

/// Pauses a polling loop that has made no progress for `idle`. Early in a wait it only yields the
/// core, which keeps latency low. Later it sleeps for a small fraction of `idle`.
void back_off(Seconds idle);

}  // namespace halay
