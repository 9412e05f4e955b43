#pragma once

#include <optional>

#include "core/data/safetensors.h"
#include "core/optim/distributed_optimizer.h"

// Checkpoints lie in a run folder as checkpoints/step-N.safetensors. They do not depend on the
// rank count or the device.
namespace halay {

struct CheckpointOptions {
  /// Older checkpoints beyond this many are removed.
  std::int64_t keep = 3;
  /// Saved as it is, for whoever resumes.
  std::string settings;
};

/// Rank 0 writes a checkpoint, and the weights as model.safetensors. Collective: a failure is
/// thrown on every rank.
void save_checkpoint(const Path& run, const Model& model, const DistributedOptimizer& optimizer,
                     Communicator& group, const CheckpointOptions& options = {});

/// Rank 0 reads the newest whole checkpoint and gives it to all ranks; `optimizer.steps()` then
/// says where it stands. Returns false if there is none. Collective.
bool load_checkpoint(const Path& run, Model& model, DistributedOptimizer& optimizer,
                     Communicator& group);

/// A copy of all that a checkpoint holds, which any thread can write while training goes on.
class Snapshot {
 public:
  Snapshot(const Model& model, const DistributedOptimizer& optimizer, CheckpointOptions options);

  void write(const Path& run) &&;

 private:
  TensorFile weights_;
  NamedTensors state_;
  std::int64_t step_;
  std::string optimizer_;
  CheckpointOptions options_;
};

// The two halves of `load_checkpoint`, for a caller that builds its model from the settings.

struct Checkpoint {
  Path path;
  std::int64_t step = 0;
  std::string settings;
  TensorFile content;
};

/// Passes over damaged checkpoints with a warning. Throws InputError if all are damaged, or if one
/// comes from a later version. Not collective.
std::optional<Checkpoint> read_latest_checkpoint(const Path& run);

/// `checkpoint` matters only on rank 0. Collective.
void restore_checkpoint(std::optional<Checkpoint> checkpoint, Model& model,
                        DistributedOptimizer& optimizer, Communicator& group);

/// Where `save_checkpoint` puts the weights.
Path weights_path(const Path& run);

}  // namespace halay
