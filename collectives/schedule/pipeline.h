#pragma once

#include "collectives/schedule/schedule.h"

namespace halay::collectives {

/// One message of bounded size.
struct Segment {
  int peer = 0;
  Range range;
  /// The segment may touch the buffer once this many of the rank's receives and sends have
  /// finished.
  std::int64_t after_receives = 0;
  std::int64_t after_sends = 0;
  /// Only receives use this field.
  Arrival arrival = Arrival::kCopy;
};

/// A schedule cut into segments, with no barrier between its rounds. The segments of each list
/// start and finish in order, and each waits only for those that touch its own range. One segment
/// can therefore be forwarded while the next is still arriving.
struct Pipeline {
  std::vector<Segment> sends;
  std::vector<Segment> receives;
};

Pipeline make_pipeline(const Schedule& schedule, std::int64_t segment_elements);

}  // namespace halay::collectives
