#pragma once

#include "core/graph/memory_planner.h"
#include "core/graph/plan.h"

namespace halay {

/// A plan whose temporary tensors have no places yet, so that its steps can still be rewritten.
struct PlanDraft {
  Plan plan;
  /// Each slot's entry is the slot that owns its memory, which differs only for a slice.
  std::vector<int> owners;
  /// Each slot's entry is 0, unless the slot owns a temporary tensor.
  std::vector<std::int64_t> bytes;
  /// Whether the caller reads `Plan::output` after the last step.
  bool keeps_output = false;

  ops::Operand add_slot(Plan::Slot place, Shape shape, DataType type);
  ops::Operand add_temporary(Shape shape, DataType type);

  /// Returns a new slot, which lies `offset_bytes` into the temporary tensor of slot `owner`.
  int add_view(int owner, std::int64_t offset_bytes);

  /// Returns one lifetime for each slot. That of a slice is empty, since its owner stands for it.
  std::vector<Lifetime> lifetimes() const;
};

/// Merges neighbouring ops that one kernel can compute.
void fuse_steps(PlanDraft& draft);

/// Gives every temporary tensor its place. With `borrows_gradients`, those that are alive when the
/// loss is known move into gradients that a matrix product replaces only after their last use.
Plan place_tensors(PlanDraft draft, bool borrows_gradients);

}  // namespace halay
