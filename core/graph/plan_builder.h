#pragma once

#include <map>
#include <optional>

#include "core/graph/memory_planner.h"
#include "core/graph/plan.h"

namespace halay {

/// Collects a pass's steps, notes when each tensor is in use, and finally places the tensors.
class PlanBuilder final : public OpSink {
 public:
  ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) override;
  ops::Operand slice(const ops::Operand& tensor, Range rows) override;
  ops::Operand cache(Shape shape) override;
  void emit(ops::Op op) override;
  void sum_over_ranks(const ops::Operand& tensor) override;
  void sum_over_parts(const ops::Operand& tensor) override;
  void gather_parts(const ops::Operand& tensor) override;

  /// Returns a tensor that lies at a fixed place.
  ops::Operand slot(Plan::Slot place, Shape shape, DataType type = DataType::kFloat32);

  /// Keeps `operand` alive through the next step.
  void use(const ops::Operand& operand);

  /// Returns the number of the step after the last one that has used this slot so far.
  std::int64_t end_of_use(int slot) const { return lifetimes_[slot].ops.end; }

  std::span<Plan::Step> steps() { return plan_.steps; }

  /// No later op of the pass reads a convolution's weight gradient. While this is on, that op is
  /// therefore delayed to overlap with batch norm's next allreduce, if the pass has any.
  void defer_weight_gradients(bool on) { defers_ = on && sums_over_ranks_; }
  void append_deferred();

  /// Moves tensors that are alive at `step` into gradients that a matrix product replaces only
  /// after those tensors' last use. Call it after the last op.
  void borrow_gradients(std::int64_t step);

  Plan finish(ops::Operand output) &&;

 private:
  void append(ops::Op op);
  void exchange(Plan::Exchange::Kind kind, const ops::Operand& tensor);
  void fuse_steps();
  void place_activations();

  /// There is one for each slot. Only those of activations have bytes to place.
  std::vector<Lifetime> lifetimes_;
  /// Each slot's entry is the slot that owns its memory, which differs only for a slice.
  std::vector<int> owners_;
  /// The places of the tensors that lie in the gradients' arena, by their slots.
  std::map<int, std::int64_t> borrowed_;
  bool sums_over_ranks_ = false;
  bool defers_ = false;
  std::optional<ops::Op> deferred_;
  Plan plan_;
};

}  // namespace halay
