#pragma once

#include <optional>

#include "halay/base/path.h"
#include "halay/parallel/distributed_optimizer.h"

// Checkpoints lie in a run folder as checkpoints/step-N.safetensors. They do not depend on the
// rank count or the device.
namespace halay {

struct CheckpointOptions {
  /// Older checkpoints beyond this many are removed.
  std::int64_t keep = 3;
  /// This text is saved unchanged, for the program that resumes.
  std::string settings;
  /// These entries are added to the checkpoint's metadata.
  Metadata notes;
  /// Whether the weights are also written as best.safetensors.
  bool is_best = false;
};

/// Rank 0 writes a checkpoint, and the weights as model.safetensors. Collective: a failure is
/// thrown on every rank.
void save_checkpoint(const Path& run, const Model& model, DistributedOptimizer& optimizer,
                     Communicator& group, const CheckpointOptions& options = {});

/// Rank 0 reads the newest whole checkpoint and gives it to all ranks; `optimizer.steps()` then
/// gives its step. Returns false if there is none. Collective.
bool load_checkpoint(const Path& run, Model& model, DistributedOptimizer& optimizer,
                     Communicator& group);

}  // namespace halay
