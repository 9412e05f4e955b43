#include "core/base/deadline.h"

#include <algorithm>
#include <cstdlib>

#include "core/base/log.h"

namespace halay {

Deadline::Deadline(Seconds limit, std::string message)
    : watcher_([limit, message = std::move(message), met = met_.get_future()] {
        // A longer wait would overflow the clock.
        if (met.wait_for(std::min(limit, Seconds(1e9))) == std::future_status::ready) return;
        log::error(message);
        std::_Exit(1);
      }) {}

Deadline::~Deadline() {
  met_.set_value();
  watcher_.join();
}

}  // namespace halay
