#pragma once

#include <string>
#include <vector>

#include "halay/comm/communicator.h"

namespace halay {

/// Where a rank's time went during some steps, in seconds.
struct TimeSplit {
  double data = 0;
  double compute = 0;
  /// For collectives: their own time, and that of slower ranks.
  double waiting = 0;

  TimeSplit operator+(const TimeSplit& other) const {
    return {data + other.data, compute + other.compute, waiting + other.waiting};
  }

  double busy() const { return data + compute; }
};

/// Every rank's, by rank. Collective.
std::vector<TimeSplit> gather_splits(Communicator& group, const TimeSplit& own);

/// The mean shares, and the rank that holds the others up, if one does.
std::string describe(const std::vector<TimeSplit>& splits, const Communicator& group);

}  // namespace halay
