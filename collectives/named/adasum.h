#pragma once

#include "halay/comm/communicator.h"

namespace halay::collectives {

/// Adaptive summation (Maleki et al., 2020) of floating-point host memory, in place. Two vectors
/// are added where they are orthogonal and averaged where they are parallel; ranks pair up in a
/// tree, in which an odd one moves up unchanged. With `over_hosts`, a host's ranks are averaged
/// first. Collective.
void adasum(Communicator& group, BufferView buffer, bool over_hosts);

}  // namespace halay::collectives
