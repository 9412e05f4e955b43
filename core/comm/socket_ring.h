#pragma once

#include <array>

#include "core/base/descriptor.h"
#include "halay/comm/communicator.h"

namespace halay {

/// Returns non-blocking TCP connections to the previous and to the next rank. One that cannot be
/// made is empty at both ends, and rank 0 warns of it. Each rank listens only during this call, and
/// takes only a connection that knows a secret which has travelled through `group`. Collective.
std::array<Descriptor, 2> connect_socket_ring(Communicator& group);

}  // namespace halay
