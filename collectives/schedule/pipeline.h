#pragma once

#include "collectives/schedule/schedule.h"

namespace halay::collectives {

/// One message of bounded size.
struct Segment {
  int peer = 0;
  Range range;
  /// It may touch the buffer once this many of the rank's receives and sends have finished.
  std::int64_t after_receives = 0;
  std::int64_t after_sends = 0;
  /// For a receive.
  Arrival arrival = Arrival::kCopy;
};

/// A schedule without the walls between its rounds. Each list starts and finishes in order, and a
/// segment waits only for those that touch its own range: one can be passed on while the next
/// is still arriving.
struct Pipeline {
  std::vector<Segment> sends;
  std::vector<Segment> receives;
};

Pipeline make_pipeline(const Schedule& schedule, std::int64_t segment_elements);

}  // namespace halay::collectives
