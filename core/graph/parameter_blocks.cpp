#include "core/graph/parameter_blocks.h"

#include <algorithm>
#include <map>

#include "core/graph/buckets.h"

namespace halay {
namespace {

using Kind = Plan::Exchange::Kind;

constexpr std::int64_t kFloatBytes = sizeof(float);

/// A temporary tensor that holds one block's weights or gradients during some steps.
struct Copy {
  Range block;
  ops::Operand tensor;
  Range steps;
  /// The slots in `tensor`, by the slots in the arena that they replace.
  std::map<int, int> slots;

  Plan::Exchange exchange(Kind kind) const { return {kind, tensor, block}; }
};

/// Points all operands in `arena` at copies of their blocks, and returns those in the order of
/// their first use. A copy serves again if it is among the `remembered` ones that were used last.
std::vector<Copy> redirect(PlanDraft& draft, Arena arena, const std::vector<Range>& blocks,
                           std::size_t remembered) {
  std::vector<Copy> copies;
  std::vector<std::size_t> recent;
  const auto copy_of = [&](Range block) -> Copy& {
    const auto found = std::find_if(recent.begin(), recent.end(),
                                    [&](std::size_t copy) { return copies[copy].block == block; });
    if (found != recent.end()) {
      std::rotate(recent.begin(), found, found + 1);
    } else {
      recent.insert(recent.begin(), copies.size());
      recent.resize(std::min(recent.size(), remembered));
      copies.push_back({block, draft.add_temporary({block.size()}, DataType::kFloat32)});
    }
    return copies[recent.front()];
  };
  for (std::int64_t step = 0; step < std::ssize(draft.plan.steps); ++step) {
    for (ops::Operand* field : draft.plan.steps[step].fields()) {
      const Plan::Slot place = draft.plan.slots[field->slot];
      if (place.arena != arena) continue;
      Copy& copy = copy_of(*std::partition_point(blocks.begin(), blocks.end(), [&](Range block) {
        return block.end * kFloatBytes <= place.offset_bytes;
      }));
      copy.steps = {copy.steps.empty() ? step : copy.steps.begin, step + 1};
      const auto [entry, is_new] = copy.slots.try_emplace(field->slot);
      if (is_new) {
        entry->second =
            draft.add_view(copy.tensor.slot, place.offset_bytes - copy.block.begin * kFloatBytes);
      }
      field->slot = entry->second;
    }
  }
  return copies;
}

/// No op writes the gaps between the gradients, and the sum must find zeros there. These ops zero
/// the aligned elements around each gap.
std::vector<ops::Op> gap_fills(PlanDraft& draft, const Copy& copy, const ParameterLayout& layout) {
  constexpr std::int64_t kAligned = ParameterLayout::kAlignmentElements;
  std::vector<ops::Op> fills;
  for (const Parameter& parameter : layout.parameters()) {
    if (!parameter.range.overlaps(copy.block) || parameter.range.end % kAligned == 0) continue;
    const std::int64_t first = parameter.range.end / kAligned * kAligned - copy.block.begin;
    fills.emplace_back(
        ops::Fill{.output = {draft.add_view(copy.tensor.slot, first * kFloatBytes), {kAligned}}});
  }
  return fills;
}

}  // namespace

void move_parameters_by_block(PlanDraft& draft, const ParameterLayout& layout) {
  // Backward turns back a layer or two for norms and deferred ops, which is not worth a new gather.
  constexpr std::size_t kRememberedWeights = 3;
  const std::vector<Range> blocks = parameter_blocks(layout, 1);
  const std::vector<Copy> weights = redirect(draft, Arena::kWeights, blocks, kRememberedWeights);
  const std::vector<Copy> gradients = redirect(draft, Arena::kGradients, blocks, blocks.size());

  std::vector<Plan::Step> steps;
  const auto add = [&](const auto& action) {
    steps.push_back({action, steps.empty() ? -1 : steps.back().gradients_ready});
  };
  std::size_t next = 0;
  const Copy* reducing = nullptr;
  const auto finish_reducing = [&] {
    if (reducing != nullptr) add(reducing->exchange(Kind::kFinishReduceGradients));
  };
  if (!weights.empty()) add(weights[0].exchange(Kind::kStartGatherWeights));
  for (std::int64_t step = 0; step < std::ssize(draft.plan.steps); ++step) {
    while (next < weights.size() && weights[next].steps.begin == step) {
      add(weights[next].exchange(Kind::kFinishGatherWeights));
      if (++next < weights.size()) add(weights[next].exchange(Kind::kStartGatherWeights));
    }
    for (const Copy& copy : gradients) {
      if (copy.steps.begin != step) continue;
      for (const ops::Op& fill : gap_fills(draft, copy, layout)) add(fill);
    }
    steps.push_back(std::move(draft.plan.steps[step]));
    for (const Copy& copy : gradients) {
      if (copy.steps.end != step + 1) continue;
      add(copy.exchange(Kind::kStartReduceGradients));
      finish_reducing();
      reducing = &copy;
    }
  }
  finish_reducing();
  draft.plan.steps = std::move(steps);
}

}  // namespace halay
