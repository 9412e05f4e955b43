#pragma once

#include "core/checkpoint/sharded_tensors.h"
#include "core/io/safetensors.h"
#include "core/parallel/whole_step.h"
#include "halay/checkpoint/checkpoint.h"

namespace halay {

/// A checkpoint's metadata has `CheckpointOptions::settings` under this key.
inline constexpr const char* kSettingsKey = "halay.settings";

/// Returns the tensors of a checkpoint that rank 0 does not hold: shards, the other parts of a
/// split model, or the state of ranks that take steps on their own.
ShardedTensors sharded_state(const Model& model, const DistributedOptimizer& optimizer, int ranks);

/// All else that a checkpoint holds. It reads the model and the optimizer when it is written.
class Snapshot {
 public:
  Snapshot(const Model& model, const DistributedOptimizer& optimizer, CheckpointOptions options);
  /// Takes the step and its arenas from `whole`, which must outlive the snapshot.
  Snapshot(const Model& model, const DistributedOptimizer& optimizer, CheckpointOptions options,
           const WholeStep& whole);

  std::int64_t bytes() const;
  /// Copies the tensors. Any thread can then write the snapshot while training goes on.
  void copy();

  /// `sharded` are the tensors of `sharded_state`.
  void write(const Path& run, NamedTensors sharded) &&;
  TensorFile content(NamedTensors sharded) &&;

  /// `write` calls these two, and then removes older checkpoints.
  void write_checkpoint(const Path& run, NamedTensors sharded = {});
  void write_weights(const Path& path);

 private:
  void complete(NamedTensors sharded);

  TensorFile file_;
  Metadata weights_metadata_;
  std::int64_t step_;
  CheckpointOptions options_;
};

// `load_checkpoint` has the two halves below, since a Trainer reads before its model exists.

struct Checkpoint {
  Path path;
  std::int64_t step = 0;
  TensorFile content;
};

/// Wraps the content of the checkpoint at `path`. Throws InputError if it comes from a later
/// version.
Checkpoint as_checkpoint(TensorFile content, const Path& path);

/// Passes over damaged checkpoints with a warning. Throws InputError if all are damaged, or if one
/// comes from a later version. Not collective.
std::optional<Checkpoint> read_latest_checkpoint(const Path& run);

/// Only rank 0's `checkpoint` is used. Collective.
void restore_checkpoint(std::optional<Checkpoint> checkpoint, Model& model,
                        DistributedOptimizer& optimizer, Communicator& group);

Path checkpoint_path(const Path& run, std::int64_t step);
bool has_checkpoint(const Path& run, std::int64_t step);

/// Keeps `keep` checkpoints, that of `newest_step` among them, and removes what killed saves have
/// left.
void prune_checkpoints(const Path& run, std::int64_t newest_step, std::int64_t keep);

}  // namespace halay
