#pragma once

#include "core/checkpoint/sharded_tensors.h"
#include "core/io/safetensors.h"
#include "halay/checkpoint/checkpoint.h"

namespace halay {

// The halves of `save_checkpoint`, for a caller that writes in the background.

/// What a checkpoint holds that rank 0 does not: the other parts of a split model, or the state of
/// ranks that take steps on their own.
ShardedTensors scattered_state(const Model& model, const DistributedOptimizer& optimizer,
                               Communicator& group);

/// A copy of all that a checkpoint holds. Without `scattered` tensors, any thread can write it
/// while training goes on.
class Snapshot {
 public:
  Snapshot(const Model& model, const DistributedOptimizer& optimizer, CheckpointOptions options,
           NamedTensors scattered = {});

  void write(const Path& run) &&;
  TensorFile content() &&;

 private:
  void write_weights(const Path& path);

  TensorFile file_;
  Metadata weights_metadata_;
  std::int64_t step_;
  CheckpointOptions options_;
};

// The two halves of `load_checkpoint`, for a caller that builds its model from the settings.

struct Checkpoint {
  Path path;
  std::int64_t step = 0;
  std::string settings;
  TensorFile content;
};

/// Takes a checkpoint's content, from `path`. Throws InputError if it comes from a later version.
Checkpoint as_checkpoint(TensorFile content, const Path& path);

/// Passes over damaged checkpoints with a warning. Throws InputError if all are damaged, or if one
/// comes from a later version. Not collective.
std::optional<Checkpoint> read_latest_checkpoint(const Path& run);

/// `checkpoint` matters only on rank 0. Collective.
void restore_checkpoint(std::optional<Checkpoint> checkpoint, Model& model,
                        DistributedOptimizer& optimizer, Communicator& group);

/// Where `save_checkpoint` puts the weights.
Path weights_path(const Path& run);
Path best_weights_path(const Path& run);
/// A file that marks a run from its start to its first checkpoint, which removes it. A new run may
/// replace what such a run has written.
Path unsaved_mark_path(const Path& run);

/// Keeps `keep` checkpoints, that of `newest_step` among them, and removes what killed saves have
/// left.
void prune_checkpoints(const Path& run, std::int64_t newest_step, std::int64_t keep);

}  // namespace halay
