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

/// Says whether received elements overwrite the buffer or are reduced into it.
enum class Arrival : std::uint8_t { kCopy, kReduce };

/// One send and one receive. The send carries the values from before this round. Its range may
/// overlap the receive's only if the receive reduces.
struct Round {
  Transfer send;
  Transfer receive;
  Arrival arrival = Arrival::kCopy;

  bool operator==(const Round&) const = default;
};

/// The rounds that one rank runs in a collective.
using Schedule = std::vector<Round>;

}  // namespace halay::collectives
