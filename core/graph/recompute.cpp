#include "core/graph/recompute.h"

#include <algorithm>
#include <map>
#include <utility>

namespace halay {
namespace {

/// A node whose output is all that later layers need of earlier ones.
struct Cut {
  std::size_t node;
  /// The sizes of that output, and of all outputs up to it.
  std::int64_t kept;
  std::int64_t total;
};

/// The result starts before the first layer, and ends before the last, whose output the loss reads
/// at once.
std::vector<Cut> possible_cuts(const Graph& graph) {
  const std::vector<Graph::Node>& nodes = graph.nodes();
  std::vector<std::size_t> last_user(nodes.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const Graph::Value input : nodes[index].inputs) last_user[input.node] = index;
  }
  std::vector<Cut> cuts{{0, 0, 0}};
  std::size_t reach = 0;
  std::int64_t total = 0;
  for (std::size_t index = 0; index + 1 < nodes.size(); ++index) {
    if (!nodes[index].layer) continue;
    const std::int64_t size = element_count(nodes[index].spec.output);
    total += size;
    if (reach <= index || index + 2 == nodes.size()) cuts.push_back({index, size, total});
    reach = std::max(reach, last_user[index]);
  }
  return cuts;
}

struct Segmentation {
  std::int64_t kept = INT64_MAX;
  std::set<std::size_t> ends;
};

/// Returns the cuts that keep least, of those whose segments hold at most `limit` elements.
Segmentation cheapest_within(const std::vector<Cut>& cuts, std::int64_t limit) {
  std::vector<std::int64_t> kept(cuts.size(), INT64_MAX);
  std::vector<std::size_t> previous(cuts.size());
  kept[0] = 0;
  for (std::size_t end = 1; end < cuts.size(); ++end) {
    for (std::size_t start = end; start-- > 0;) {
      if (cuts[end].total - cuts[start].total > limit) break;
      if (kept[start] == INT64_MAX || kept[start] + cuts[end].kept > kept[end]) continue;
      kept[end] = kept[start] + cuts[end].kept;
      previous[end] = start;
    }
  }
  Segmentation best{.kept = kept.back()};
  for (std::size_t cut = previous.back(); cut > 0; cut = previous[cut])
    best.ends.insert(cuts[cut].node);
  return best;
}

/// Moves temporary tensors to new memory, with all their slices.
class Renaming {
 public:
  explicit Renaming(PlanDraft& draft) : draft_(draft) {}

  void apply(Plan::Step& step, const std::set<int>& tensors) {
    for (ops::Operand* field : step.fields()) {
      if (tensors.contains(draft_.owners[field->slot])) field->slot = new_slot(field->slot);
    }
  }

 private:
  int new_slot(int slot) {
    if (const auto found = slots_.find(slot); found != slots_.end()) return found->second;
    const int owner = draft_.owners[slot];
    if (owner == slot)
      return slots_[slot] = draft_.add_temporary({draft_.bytes[slot]}, DataType::kUint8).slot;
    const int new_owner = new_slot(owner);
    return slots_[slot] = draft_.add_view(new_owner, draft_.plan.slots[slot].offset_bytes);
  }

  PlanDraft& draft_;
  std::map<int, int> slots_;
};

/// Repeats the steps of `segment`. Backward begins at step `backward`.
void recompute(PlanDraft& draft, Range segment, std::int64_t backward) {
  std::vector<Plan::Step>& steps = draft.plan.steps;
  const auto temporaries_in = [&](Range range) {
    std::set<int> tensors;
    for (std::int64_t index = range.begin; index < range.end; ++index) {
      for (const ops::Operand* field : steps[index].fields()) {
        const int owner = draft.owners[field->slot];
        if (draft.bytes[owner] > 0) tensors.insert(owner);
      }
    }
    return tensors;
  };
  const std::vector<Lifetime> lifetimes = draft.lifetimes();
  std::set<int> made = temporaries_in(segment);
  std::erase_if(made, [&](int tensor) { return lifetimes[tensor].ops.begin < segment.begin; });
  std::set<int> dropped = made;
  for (const int tensor : temporaries_in({segment.end, backward})) dropped.erase(tensor);
  std::erase_if(dropped, [&](int tensor) { return lifetimes[tensor].ops.end <= backward; });
  if (dropped.empty()) return;

  const auto needs_dropped = [&](Plan::Step& step) {
    const ops::OperandFields fields = step.fields();
    return std::any_of(fields.begin(), fields.end(), [&](const ops::Operand* field) {
      return dropped.contains(draft.owners[field->slot]);
    });
  };
  while (!needs_dropped(steps[segment.end - 1])) --segment.end;
  const auto first_use = std::find_if(steps.begin() + backward, steps.end(), needs_dropped);
  std::vector<Plan::Step> copies(steps.begin() + segment.begin, steps.begin() + segment.end);
  Renaming renaming(draft);
  for (Plan::Step& copy : copies) {
    renaming.apply(copy, made);
    copy.gradients_ready = (first_use - 1)->gradients_ready;
  }
  std::for_each(first_use, steps.end(), [&](Plan::Step& step) { renaming.apply(step, dropped); });
  steps.insert(first_use, copies.begin(), copies.end());
}

}  // namespace

std::set<std::size_t> segment_ends(const Graph& graph) {
  // The memory is that of the kept tensors and of the largest segment.
  constexpr std::int64_t kLimits = 128;
  const std::vector<Cut> cuts = possible_cuts(graph);
  std::set<std::size_t> ends;
  std::int64_t least = INT64_MAX;
  for (std::int64_t share = kLimits; share > 0; --share) {
    const std::int64_t limit = divide_up(cuts.back().total * share, kLimits);
    Segmentation found = cheapest_within(cuts, limit);
    if (found.kept >= least - limit) continue;
    least = found.kept + limit;
    ends = std::move(found.ends);
  }
  return ends;
}

void recompute_segments(PlanDraft& draft) {
  const std::vector<Plan::Step>& steps = draft.plan.steps;
  const std::int64_t backward = std::count_if(
      steps.begin(), steps.end(), [](const Plan::Step& step) { return step.gradients_ready < 0; });
  for (std::int64_t begin = 0, end = 1; end <= backward; ++end) {
    if (steps[end - 1].ends_segment) recompute(draft, {std::exchange(begin, end), end}, backward);
  }
}

}  // namespace halay
