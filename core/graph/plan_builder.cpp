#include "core/graph/plan_builder.h"

#include <utility>

#include "core/device/bfloat16_rules.h"
#include "core/device/operand_checks.h"

namespace halay {

using Kind = Plan::Exchange::Kind;

ops::Operand PlanBuilder::temporary(Shape shape, DataType type) {
  return draft_.add_temporary(std::move(shape), type);
}

ops::Operand PlanBuilder::slice(const ops::Operand& tensor, Range rows) {
  Plan::Slot place = draft_.plan.slots.at(tensor.slot);
  place.offset_bytes += rows.begin * tensor.row_elements() * bytes_per_element(tensor.type);
  ops::Operand part = slot(place, tensor.shape, tensor.type);
  part.shape[0] = rows.size();
  draft_.owners.back() = draft_.owners[tensor.slot];
  return part;
}

ops::Operand PlanBuilder::cache(Shape shape) {
  ops::Operand operand = slot({Arena::kCache, draft_.plan.cache_bytes}, std::move(shape));
  draft_.plan.cache_bytes +=
      round_up(operand.elements() * bytes_per_element(operand.type), Buffer::kAlignmentBytes);
  return operand;
}

ops::Operand PlanBuilder::discarded(Shape shape) {
  ops::Operand tensor = temporary(std::move(shape));
  discarded_.insert(tensor.slot);
  return tensor;
}

bool PlanBuilder::is_needless(const ops::Op& op) const {
  const auto is_unread = [&](const ops::Operand& result) {
    return !result.present() || discarded_.contains(draft_.owners[result.slot]);
  };
  if (const auto* filters = std::get_if<ops::ConvolutionWeightGradient>(&op))
    return is_unread(filters->weight_gradient) && is_unread(filters->bias_gradient);
  if (const auto* matrix = std::get_if<ops::MatrixProduct>(&op)) return is_unread(matrix->product);
  if (const auto* rows = std::get_if<ops::SumRows>(&op)) return is_unread(rows->sum);
  if (const auto* embed = std::get_if<ops::EmbedGradient>(&op))
    return is_unread(embed->table_gradient);
  if (const auto* fill = std::get_if<ops::Fill>(&op)) return is_unread(fill->output);
  return false;
}

void PlanBuilder::emit(ops::Op op) {
  ops::check_operands(op);
  if (is_needless(op)) return;
  if (bf16_) ops::set_bfloat16(op);
  if (!defers_ || !std::holds_alternative<ops::ConvolutionWeightGradient>(op))
    return append({std::move(op)});
  append_deferred();
  deferred_ = std::move(op);
}

void PlanBuilder::sum_over_ranks(const ops::Operand& tensor) {
  sums_over_ranks_ = true;
  append({Plan::Exchange{Kind::kStartSumOverRanks, tensor}});
  append_deferred();
  append({Plan::Exchange{Kind::kFinishSumOverRanks, tensor}});
}

void PlanBuilder::sum_over_parts(const ops::Operand& tensor) {
  append({Plan::Exchange{Kind::kSumOverParts, tensor}});
}

void PlanBuilder::gather_parts(const ops::Operand& tensor) {
  append({Plan::Exchange{Kind::kGatherParts, tensor}});
}

ops::Operand PlanBuilder::slot(Plan::Slot place, Shape shape, DataType type) {
  return draft_.add_slot(place, std::move(shape), type);
}

std::int64_t PlanBuilder::end_of_use(int slot) const {
  const auto found = ends_.find(slot);
  return found != ends_.end() ? found->second : 0;
}

void PlanBuilder::append_deferred() {
  if (std::optional<ops::Op> op = std::exchange(deferred_, std::nullopt)) append({std::move(*op)});
}

PlanDraft PlanBuilder::finish(ops::Operand output, bool keeps_output) && {
  draft_.plan.output = std::move(output);
  draft_.keeps_output = keeps_output;
  return std::move(draft_);
}

void PlanBuilder::append(Plan::Step step) {
  for (const ops::Operand& operand : step.operands())
    ends_[draft_.owners.at(operand.slot)] = std::ssize(draft_.plan.steps) + 1;
  draft_.plan.steps.push_back(std::move(step));
}

}  // namespace halay
