#include "core/graph/plan_draft.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/device/fusion.h"

namespace halay {
namespace {

/// Takes the borrowing tensors' bytes out of `lifetimes`, and returns their places by slot.
std::map<int, std::int64_t> borrow_gradients(const PlanDraft& draft,
                                             std::vector<Lifetime>& lifetimes) {
  struct Room {
    Range bytes;
    std::int64_t first_write;
  };
  const std::vector<Plan::Step>& steps = draft.plan.steps;
  std::vector<Room> rooms;
  for (std::int64_t index = 0; index < std::ssize(steps); ++index) {
    const auto* op = std::get_if<ops::MatrixProduct>(std::get_if<ops::Op>(&steps[index].action));
    if (op == nullptr || op->write != ops::Write::kReplace) continue;
    const Plan::Slot& place = draft.plan.slots[op->product.slot];
    if (place.arena != Arena::kGradients || lifetimes[op->product.slot].ops.begin != index ||
        draft.owners[op->product.slot] != op->product.slot)
      continue;
    const std::int64_t bytes = op->product.elements() * bytes_per_element(op->product.type);
    rooms.push_back({{place.offset_bytes, place.offset_bytes + bytes}, index});
  }

  const std::int64_t loss_step = std::count_if(steps.begin(), steps.end(),
                                               [](auto& step) { return step.gradients_ready < 0; });
  std::vector<int> tensors;
  for (int slot = 0; slot < std::ssize(lifetimes); ++slot) {
    if (lifetimes[slot].bytes > 0 && lifetimes[slot].ops.overlaps({loss_step, loss_step + 1}))
      tensors.push_back(slot);
  }
  // Large tensors and late ones fit the fewest rooms, so they choose first.
  const auto need = [&](int slot) {
    return std::pair(lifetimes[slot].bytes, lifetimes[slot].ops.end);
  };
  std::stable_sort(tensors.begin(), tensors.end(),
                   [&](int left, int right) { return need(left) > need(right); });
  std::map<int, std::int64_t> places;
  for (const int slot : tensors) {
    Lifetime& tensor = lifetimes[slot];
    const auto room = std::find_if(rooms.begin(), rooms.end(), [&](const Room& each) {
      return each.first_write >= tensor.ops.end && each.bytes.size() >= tensor.bytes;
    });
    if (room == rooms.end()) continue;
    places[slot] = room->bytes.begin;
    room->bytes.begin += round_up(std::exchange(tensor.bytes, 0), Buffer::kAlignmentBytes);
  }
  return places;
}

}  // namespace

ops::Operand PlanDraft::add_slot(Plan::Slot place, Shape shape, DataType type) {
  owners.push_back(static_cast<int>(plan.slots.size()));
  plan.slots.push_back(place);
  bytes.push_back(0);
  return {owners.back(), std::move(shape), type};
}

ops::Operand PlanDraft::add_temporary(Shape shape, DataType type) {
  ops::Operand operand = add_slot({Arena::kActivations}, std::move(shape), type);
  bytes.back() = operand.elements() * bytes_per_element(type);
  return operand;
}

int PlanDraft::add_view(int owner, std::int64_t offset_bytes) {
  const int slot = add_slot({Arena::kActivations, offset_bytes}, {}, DataType::kUint8).slot;
  owners[slot] = owner;
  return slot;
}

std::vector<Lifetime> PlanDraft::lifetimes() const {
  std::vector<Lifetime> all(owners.size());
  const auto use = [&](const ops::Operand& operand, std::int64_t step) {
    Lifetime& tensor = all[owners[operand.slot]];
    tensor.bytes = bytes[owners[operand.slot]];
    tensor.ops = {tensor.ops.empty() ? step : tensor.ops.begin, step + 1};
  };
  for (std::int64_t step = 0; step < std::ssize(plan.steps); ++step) {
    for (const ops::Operand& operand : plan.steps[step].operands()) use(operand, step);
  }
  if (keeps_output && plan.output.present()) use(plan.output, std::ssize(plan.steps));
  return all;
}

void fuse_steps(PlanDraft& draft) {
  const std::vector<Lifetime> lifetimes = draft.lifetimes();
  std::vector<Plan::Step> steps;
  for (std::int64_t index = 0; index < std::ssize(draft.plan.steps); ++index) {
    Plan::Step& step = draft.plan.steps[index];
    const auto* first = steps.empty() ? nullptr : std::get_if<ops::Op>(&steps.back().action);
    const auto* second = std::get_if<ops::Op>(&step.action);
    const auto fusion =
        first != nullptr && second != nullptr ? ops::fuse(*first, *second) : std::nullopt;
    if (fusion && lifetimes[fusion->result.slot].ops.begin == index &&
        (!fusion->between.present() ||
         lifetimes[fusion->between.slot].ops == Range{index - 1, index + 1})) {
      steps.back() = {fusion->op, step.gradients_ready,
                      steps.back().ends_segment || step.ends_segment};
    } else {
      steps.push_back(std::move(step));
    }
  }
  draft.plan.steps = std::move(steps);
}

Plan place_tensors(PlanDraft draft, bool borrows_gradients) {
  std::vector<Lifetime> lifetimes = draft.lifetimes();
  std::map<int, std::int64_t> borrowed;
  if (borrows_gradients) borrowed = borrow_gradients(draft, lifetimes);
  const MemoryPlan memory = plan_memory(lifetimes);
  draft.plan.activation_bytes = memory.bytes;
  for (std::size_t index = 0; index < draft.owners.size(); ++index) {
    Plan::Slot& place = draft.plan.slots[index];
    if (const auto found = borrowed.find(draft.owners[index]); found != borrowed.end()) {
      place = {Arena::kGradients, found->second + place.offset_bytes};
    } else if (place.arena == Arena::kActivations) {
      place.offset_bytes += memory.offsets[draft.owners[index]];
    }
  }
  return std::move(draft.plan);
}

}  // namespace halay
