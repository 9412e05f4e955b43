#pragma once

#include <functional>
#include <string>

#include "halay/comm/communicator.h"
#include "halay/graph/model.h"
#include "halay/parallel/distributed_optimizer.h"

namespace halay {

/// What each rank keeps only its share of. Each saves more memory than the one before it.
enum class Sharding : std::uint8_t { kNone, kOptimizer, kParameters };

/// Describes a training job before any of its memory exists.
struct TrainingShape {
  const Graph& graph;
  const Optimizer& optimizer;
  ModelOptions model;
  DistributedOptions distributed;
  Sharding sharding = Sharding::kNone;
  std::int64_t global_batch = 0;
  std::int64_t spare_copies = 0;
  bool evaluates = true;
  /// Tells whether the job could run with the passes and slices of other options.
  std::function<bool(const ModelOptions&)> allows_passes = [](const ModelOptions&) { return true; };
};

/// The bytes that a rank needs on its device.
struct MemoryNeed {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;
  /// This includes the batches, and the blocks of a sharded model that a pass works on.
  std::int64_t activations = 0;
  /// An allowance for the kernels' scratch memory, and for saving piece by piece.
  std::int64_t scratch = 0;

  std::int64_t total() const { return weights + gradients + optimizer + activations + scratch; }
};

/// Not collective.
MemoryNeed memory_need(const TrainingShape& job, const Communicator& group, Memory memory);

}  // namespace halay
