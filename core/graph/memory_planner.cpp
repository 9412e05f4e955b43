#include "core/graph/memory_planner.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "halay/device/buffer.h"

namespace halay {

MemoryPlan plan_memory(const std::vector<Lifetime>& tensors) {
  // The largest tensor goes first, and each takes the lowest gap that is free for its whole life.
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
    return tensors[left].bytes > tensors[right].bytes;
  });

  MemoryPlan plan{.offsets = std::vector<std::int64_t>(tensors.size())};
  std::multimap<std::int64_t, std::size_t> placed;
  for (const std::size_t index : order) {
    const Lifetime& tensor = tensors[index];
    if (tensor.ops.empty() || tensor.bytes == 0) continue;
    std::int64_t offset = 0;
    for (const auto& [other_offset, other] : placed) {
      if (!tensors[other].ops.overlaps(tensor.ops)) continue;
      if (offset + tensor.bytes <= other_offset) break;
      offset =
          std::max(offset, round_up(other_offset + tensors[other].bytes, Buffer::kAlignmentBytes));
    }
    placed.emplace(offset, index);
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + tensor.bytes);
  }
  return plan;
}

}  // namespace halay
