#include "launcher/runtime/memory_need.h"

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/graph/plan.h"
#include "halay/comm/agreement.h"

namespace halay {

MemoryNeed memory_need(const Graph& graph, const ParameterLayout& layout,
                       const Optimizer& optimizer, const ModelOptions& options, std::int64_t rows,
                       bool takes_snapshots) {
  const std::int64_t saved = 1 + std::ssize(optimizer.state_names);
  const std::int64_t arenas = 1 + saved * (takes_snapshots ? 2 : 1);
  const Plan plan =
      make_plan(graph, layout,
                {.rows = divide_up(rows, options.passes),
                 .goal = PassSpec::Goal::kGradients,
                 .dropout = options.dropout,
                 .sync_batch_norm = options.sync_batch_norm,
                 .write = options.passes > 1 ? ops::Write::kAdd : ops::Write::kReplace});
  constexpr std::int64_t kFloatBytes = sizeof(float);
  // The loader fills one batch while the model reads another.
  return {arenas * layout.elements() * kFloatBytes,
          plan.activation_bytes + 2 * rows * element_count(graph.sample_shape()) * kFloatBytes};
}

void require_memory(Communicator& group, MemoryNeed own, bool is_split) {
  const std::int64_t available = free_memory_bytes();
  const std::int64_t on_host = free_host_memory_bytes();
  const std::vector<std::int64_t> needs =
      group.gather_sizes({own.state_bytes, own.activation_bytes});
  MemoryNeed all;
  int ranks = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (group.host_of(rank) != group.host_of(group.rank())) continue;
    all.state_bytes += needs[std::size_t{2} * rank];
    all.activation_bytes += needs[std::size_t{2} * rank + 1];
    ++ranks;
  }
  const auto require = [&](MemoryNeed need, std::int64_t room, int sharers) {
    if (need.state_bytes + need.activation_bytes <= room) return;
    throw Error(fmt::format(
        "out of memory: to train and save this model takes {} MiB for {}, of which {} MiB are "
        "activations, but {} MiB are free; {}",
        (need.state_bytes + need.activation_bytes) >> 20, counted(sharers, "rank"),
        need.activation_bytes >> 20, room >> 20,
        need.state_bytes < room
            ? "lower the batch, or raise --accumulate"
            : fmt::format("split its dense layers over {}ranks with --model-parallel",
                          is_split ? "more " : "")));
  };
  run_together(group, [&] {
    require(all, on_host, ranks);
    require(own, available, 1);
  });
}

}  // namespace halay
