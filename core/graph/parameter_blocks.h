#pragma once

#include "core/graph/plan_draft.h"

namespace halay {

/// Moves the weights and gradients that the steps name into temporary tensors, each of one block.
/// A block's weights are gathered while the block before it is in use, and its gradients are
/// reduced while the next are computed. The order of these collectives does not depend on the
/// batch.
void move_parameters_by_block(PlanDraft& draft, const ParameterLayout& layout);

}  // namespace halay
