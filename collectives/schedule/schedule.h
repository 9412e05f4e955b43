#pragma once

#include <cstdint>
#include <vector>

#include "halay/base/range.h"

namespace halay::collectives {

/// A range of the buffer that goes to, or comes from, one peer. An empty range moves nothing.
struct Transfer {
  int peer = 0;
  Range range;

  bool operator==(const Transfer&) const = default;
};

/// What becomes of received elements.
enum class Arrival : std::uint8_t { kCopy, kReduce };

/// The send carries the values from before this round. It may overlap the receive only if that
/// one reduces.
struct Round {
  Transfer send;
  Transfer receive;
  Arrival arrival = Arrival::kCopy;

  bool operator==(const Round&) const = default;
};

/// One rank's part in a collective.
using Schedule = std::vector<Round>;

}  // namespace halay::collectives
