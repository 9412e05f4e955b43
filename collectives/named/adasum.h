#pragma once

#include "halay/comm/communicator.h"

namespace halay::collectives {

/// Reduces floating-point host memory in place by adaptive summation (Maleki et al., 2020), which
/// adds orthogonal vectors and averages parallel ones. The vectors are combined pairwise in a
/// binary tree, and one without a partner moves up a level unchanged. With `over_hosts`, the ranks
/// of each host are averaged first. Collective.
void adasum(Communicator& group, BufferView buffer, bool over_hosts);

}  // namespace halay::collectives
