#pragma once

#include <future>

#include "core/checkpoint/snapshot.h"

namespace halay {

/// Writes a run's checkpoints. If every host has room for a copy of its state, training stands
/// still only while that is made. Otherwise it waits while the state is written piece by piece.
class CheckpointWriter {
 public:
  /// Rank 0 calls this with the snapshot and the sharded tensors, perhaps on another thread.
  using Write = std::function<void(Snapshot, NamedTensors)>;

  /// The group outlives the writer.
  CheckpointWriter(Communicator& group, Write write) : group_(group), write_(std::move(write)) {}

  /// Finishes the last write, and starts a new one. With `copies_best`, this rank keeps a copy of
  /// new best weights until rank 0 has written them. Collective.
  void start(const Model& model, const DistributedOptimizer& optimizer, CheckpointOptions options,
             bool copies_best);

  /// Returns whether `finish` has a write to finish, and would not have to wait for it.
  bool has_ended() const {
    return writing_.valid() && writing_.wait_for(Seconds()) == std::future_status::ready;
  }

  /// Waits for the last write. A failure is thrown on every rank. Collective.
  void finish();

  /// After a rank is lost, this makes sure that best.safetensors in `run` has the last best weights
  /// that `start` was given. Returns false if this rank cannot.
  bool finish_alone(const Path& run);

 private:
  Communicator& group_;
  Write write_;
  /// The same ranks as in `group_`, for the threads that bring sharded tensors to rank 0.
  std::unique_ptr<Communicator> threads_group_;
  /// This is set while new best weights may be unwritten. It is empty on a rank without a copy.
  std::optional<TensorFile> unwritten_best_;
  /// Its destructor waits, so a save survives a failure of the job.
  std::future<void> writing_;
};

}  // namespace halay
