#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/graph/plan_draft.h"

namespace halay {

/// Collects a pass's steps and tensors.
class PlanBuilder final : public OpSink {
 public:
  /// With `bf16`, every product that is emitted multiplies in bfloat16.
  explicit PlanBuilder(bool bf16) : bf16_(bf16) {}

  ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) override;
  ops::Operand slice(const ops::Operand& tensor, Range rows) override;
  ops::Operand cache(Shape shape) override;
  void emit(ops::Op op) override;
  void sum_over_ranks(const ops::Operand& tensor) override;
  void sum_over_parts(const ops::Operand& tensor) override;
  void gather_parts(const ops::Operand& tensor) override;

  /// Returns a tensor that lies at a fixed place.
  ops::Operand slot(Plan::Slot place, Shape shape, DataType type = DataType::kFloat32);

  /// Returns a temporary tensor that nothing reads. An op that writes only such tensors is dropped.
  ops::Operand discarded(Shape shape);

  /// Returns the number of the step after the last one that has used this slot so far.
  std::int64_t end_of_use(int slot) const;

  std::span<Plan::Step> steps() { return draft_.plan.steps; }

  /// No later op of the pass reads a convolution's weight gradient. While this is on, that op is
  /// therefore delayed to overlap with batch norm's next allreduce, if the pass has any.
  void defer_weight_gradients(bool on) { defers_ = on && sums_over_ranks_; }
  void append_deferred();

  PlanDraft finish(ops::Operand output, bool keeps_output) &&;

 private:
  void append(Plan::Step step);
  bool is_needless(const ops::Op& op) const;

  bool bf16_;
  /// These are the values of `end_of_use`, by the slot that owns a tensor.
  std::map<int, std::int64_t> ends_;
  std::set<int> discarded_;
  bool sums_over_ranks_ = false;
  bool defers_ = false;
  std::optional<ops::Op> deferred_;
  PlanDraft draft_;
};

}  // namespace halay
