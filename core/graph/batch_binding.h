#pragma once

#include <vector>

#include "core/graph/backward_listener.h"
#include "core/graph/plan.h"
#include "halay/comm/communicator.h"
#include "halay/data/batch.h"

namespace halay {

/// The tensors of a batch that a graph takes: its inputs, then the loss's targets, then the weights
/// if there are any.
struct BatchBinding {
  std::vector<BufferView> values;
  BatchTypes types;
};

/// A label of shape {} suits an output of shape {1}, since both lie alike in memory.
Shape without_trailing_ones(Shape shape);

/// Finds the tensors by their names. A null `loss` leaves out the targets and the weights. Throws
/// InputError if a tensor is missing or does not fit.
BatchBinding bind_batch(const Graph& graph, const LossSpec* loss, const Batch& batch);

/// Returns the types of a batch that has no weights and needs no cast.
BatchTypes declared_types(const Graph& graph, const LossSpec& loss);

/// Counts this rank's share of a batch.
BatchCounts count_batch(const LossSpec& loss, const Batch& batch);

/// Returns the sum of all ranks' counts. Collective.
BatchCounts allreduce_counts(Communicator& group, const BatchCounts& own);

}  // namespace halay
