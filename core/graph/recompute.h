#pragma once

#include <set>

#include "core/graph/plan_draft.h"

// To recompute, the forward pass is cut into segments. Only the tensors between segments are kept,
// and backward runs each segment again when it gets there. The last segment runs only once.
namespace halay {

/// Returns the nodes after which a segment ends. They do not depend on the batch, so all ranks
/// repeat the same collectives.
std::set<std::size_t> segment_ends(const Graph& graph);

/// Repeats the steps of each marked segment during backward. The copies are made after fusion and
/// the choice of types, so they give the same bits.
void recompute_segments(PlanDraft& draft);

}  // namespace halay
