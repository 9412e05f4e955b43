#pragma once

#include "core/graph/parameters.h"
#include "halay/comm/communicator.h"
#include "halay/graph/model.h"
#include "halay/optim/optimizers.h"

namespace halay {

struct MemoryNeed {
  std::int64_t state_bytes = 0;
  std::int64_t activation_bytes = 0;
};

/// Returns the memory that a rank needs to train on `rows` samples at a time, and to save.
MemoryNeed memory_need(const Graph& graph, const ParameterLayout& layout,
                       const Optimizer& optimizer, const ModelOptions& options, std::int64_t rows,
                       bool takes_snapshots);

/// Throws on every rank unless each host has room for its ranks. Past its limit, a control group
/// would have a rank killed without any message. Collective.
void require_memory(Communicator& group, MemoryNeed own, bool is_split);

}  // namespace halay
