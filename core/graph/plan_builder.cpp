#include "core/graph/plan_builder.h"

#include <algorithm>
#include <utility>

#include "core/device/fusion.h"
#include "core/device/operand_checks.h"

namespace halay {

ops::Operand PlanBuilder::temporary(Shape shape, DataType type) {
  ops::Operand operand = slot({Arena::kActivations}, std::move(shape), type);
  lifetimes_.back().bytes = operand.elements() * bytes_per_element(type);
  return operand;
}

ops::Operand PlanBuilder::slice(const ops::Operand& tensor, Range rows) {
  Plan::Slot place = plan_.slots.at(tensor.slot);
  place.offset_bytes += rows.begin * tensor.row_elements() * bytes_per_element(tensor.type);
  ops::Operand part = slot(place, tensor.shape, tensor.type);
  part.shape[0] = rows.size();
  owners_.back() = owners_[tensor.slot];
  return part;
}

ops::Operand PlanBuilder::cache(Shape shape) {
  ops::Operand operand = slot({Arena::kCache, plan_.cache_bytes}, std::move(shape));
  plan_.cache_bytes +=
      round_up(operand.elements() * bytes_per_element(operand.type), Buffer::kAlignmentBytes);
  return operand;
}

void PlanBuilder::emit(ops::Op op) {
  ops::check_operands(op);
  if (!defers_ || !std::holds_alternative<ops::ConvolutionWeightGradient>(op))
    return append(std::move(op));
  append_deferred();
  deferred_ = std::move(op);
}

void PlanBuilder::sum_over_ranks(const ops::Operand& tensor) {
  sums_over_ranks_ = true;
  exchange(Plan::Exchange::Kind::kStartSumOverRanks, tensor);
  append_deferred();
  exchange(Plan::Exchange::Kind::kFinishSumOverRanks, tensor);
}

void PlanBuilder::sum_over_parts(const ops::Operand& tensor) {
  exchange(Plan::Exchange::Kind::kSumOverParts, tensor);
}

void PlanBuilder::gather_parts(const ops::Operand& tensor) {
  exchange(Plan::Exchange::Kind::kGatherParts, tensor);
}

ops::Operand PlanBuilder::slot(Plan::Slot place, Shape shape, DataType type) {
  owners_.push_back(static_cast<int>(plan_.slots.size()));
  plan_.slots.push_back(place);
  lifetimes_.emplace_back();
  return {owners_.back(), std::move(shape), type};
}

void PlanBuilder::use(const ops::Operand& operand) {
  const std::int64_t now = std::ssize(plan_.steps);
  Range& alive = lifetimes_[owners_.at(operand.slot)].ops;
  alive = {alive.empty() ? now : alive.begin, now + 1};
}

void PlanBuilder::append_deferred() {
  if (std::optional<ops::Op> op = std::exchange(deferred_, std::nullopt)) append(std::move(*op));
}

void PlanBuilder::borrow_gradients(std::int64_t step) {
  struct Room {
    Range bytes;
    std::int64_t first_write;
  };
  std::vector<Room> rooms;
  for (std::int64_t index = 0; index < std::ssize(plan_.steps); ++index) {
    const auto* op =
        std::get_if<ops::MatrixProduct>(std::get_if<ops::Op>(&plan_.steps[index].action));
    if (op == nullptr || op->write != ops::Write::kReplace) continue;
    const Plan::Slot& place = plan_.slots[op->product.slot];
    if (place.arena != Arena::kGradients || lifetimes_[op->product.slot].ops.begin != index ||
        owners_[op->product.slot] != op->product.slot)
      continue;
    const std::int64_t bytes = op->product.elements() * bytes_per_element(op->product.type);
    rooms.push_back({{place.offset_bytes, place.offset_bytes + bytes}, index});
  }

  std::vector<int> tensors;
  for (int slot = 0; slot < std::ssize(lifetimes_); ++slot) {
    if (lifetimes_[slot].bytes > 0 && lifetimes_[slot].ops.overlaps({step, step + 1}))
      tensors.push_back(slot);
  }
  // Large tensors and late ones fit the fewest rooms, so they choose first.
  const auto need = [&](int slot) { return std::pair(lifetimes_[slot].bytes, end_of_use(slot)); };
  std::stable_sort(tensors.begin(), tensors.end(),
                   [&](int left, int right) { return need(left) > need(right); });
  for (const int slot : tensors) {
    Lifetime& tensor = lifetimes_[slot];
    const auto room = std::find_if(rooms.begin(), rooms.end(), [&](const Room& each) {
      return each.first_write >= tensor.ops.end && each.bytes.size() >= tensor.bytes;
    });
    if (room == rooms.end()) continue;
    borrowed_[slot] = room->bytes.begin;
    room->bytes.begin += round_up(std::exchange(tensor.bytes, 0), Buffer::kAlignmentBytes);
  }
}

Plan PlanBuilder::finish(ops::Operand output) && {
  plan_.output = std::move(output);
  fuse_steps();
  place_activations();
  return std::move(plan_);
}

void PlanBuilder::append(ops::Op op) {
  for (const ops::Operand& operand : ops::operands_of(op)) use(operand);
  plan_.steps.push_back({std::move(op)});
}

void PlanBuilder::exchange(Plan::Exchange::Kind kind, const ops::Operand& tensor) {
  use(tensor);
  plan_.steps.push_back({Plan::Exchange{kind, tensor}});
}

/// Merges neighbouring ops that one kernel can compute. Lifetimes keep the old steps' numbers.
void PlanBuilder::fuse_steps() {
  std::vector<Plan::Step> steps;
  for (std::int64_t index = 0; index < std::ssize(plan_.steps); ++index) {
    const auto* first = steps.empty() ? nullptr : std::get_if<ops::Op>(&steps.back().action);
    const auto* second = std::get_if<ops::Op>(&plan_.steps[index].action);
    const auto fusion =
        first != nullptr && second != nullptr ? ops::fuse(*first, *second) : std::nullopt;
    if (!fusion || lifetimes_[fusion->between.slot].ops != Range{index - 1, index + 1} ||
        lifetimes_[fusion->result.slot].ops.begin != index) {
      steps.push_back(std::move(plan_.steps[index]));
      continue;
    }
    steps.back() = {fusion->op, plan_.steps[index].gradients_ready};
    lifetimes_[fusion->between.slot].bytes = 0;
    --lifetimes_[fusion->result.slot].ops.begin;
  }
  plan_.steps = std::move(steps);
}

void PlanBuilder::place_activations() {
  const MemoryPlan memory = plan_memory(lifetimes_);
  plan_.activation_bytes = memory.bytes;
  for (std::size_t index = 0; index < plan_.slots.size(); ++index) {
    Plan::Slot& place = plan_.slots[index];
    if (const auto found = borrowed_.find(owners_[index]); found != borrowed_.end()) {
      place = {Arena::kGradients, found->second + place.offset_bytes};
    } else if (place.arena == Arena::kActivations) {
      place.offset_bytes += memory.offsets[owners_[index]];
    }
  }
}

}  // namespace halay
