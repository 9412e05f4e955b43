#include "core/checkpoint/checkpoint_writer.h"

#include <array>

#include "core/base/environment.h"
#include "core/base/tensor_pieces.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/weight_file.h"
#include "core/comm/device_communicator.h"
#include "core/comm/host_memory.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay {

void CheckpointWriter::start(const Model& model, const DistributedOptimizer& optimizer,
                             CheckpointOptions options, bool copies_best) {
  // A thread needs a stack and a heap of its own, and a few pieces of tensors.
  constexpr std::int64_t kThreadBytes = 192 << 20;
  finish();
  ShardedTensors sharded = sharded_state(model, optimizer, group_.size());
  std::optional<Snapshot> snapshot;
  std::optional<TensorFile> best;
  if (options.is_best) best = copies_best ? view_weights(model) : TensorFile();
  if (group_.rank() == 0) snapshot.emplace(model, optimizer, std::move(options));
  const bool takes_part = snapshot || !sharded.empty();
  const std::int64_t bytes =
      (takes_part ? sharded.bytes() + (snapshot ? snapshot->bytes() : 0) + kThreadBytes : 0) +
      (best && copies_best ? model.weights().bytes() : 0);

  std::array in_background{sum_on_host(group_, bytes) <= free_host_memory_bytes() &&
                           bytes <= free_address_space_bytes() &&
                           (sharded.empty() || group_.allows_threads())};
  group_.allreduce(view_of(in_background), ReduceOp::kMin);
  if (!in_background[0]) {
    return sharded.gather(
        group_, [&](NamedTensors tensors) { write_(std::move(*snapshot), std::move(tensors)); });
  }

  if (!sharded.empty() && !threads_group_)
    threads_group_ = host_group(group_).split(0, group_.rank());
  run_together(group_, [&] {
    sharded.copy();
    if (snapshot) snapshot->copy();
    if (best) fetch_all(best->tensors);
  });
  unwritten_best_ = std::move(best);
  if (!takes_part) return;
  auto task = [this, sharded = std::move(sharded), snapshot = std::move(snapshot)]() mutable {
    // The copies are freed as soon as they are written.
    const ShardedTensors own = std::move(sharded);
    const auto write = [&](NamedTensors tensors) {
      write_(std::move(*snapshot), std::move(tensors));
    };
    own.empty() ? write({}) : own.gather(*threads_group_, write);
  };
  writing_ = std::async(std::launch::async, std::move(task));
}

void CheckpointWriter::finish() {
  const Excuse excuse(group_);
  try {
    if (group_.rank() > 0 && writing_.valid()) writing_.get();
  } catch (const Error& error) {
    if (!error.on_every_rank()) throw;  // Rank 0 has the same error, and reports it below.
  }
  run_on_root(group_, [&] {
    if (writing_.valid()) writing_.get();
  });
  unwritten_best_.reset();
}

bool CheckpointWriter::finish_alone(const Path& run) {
  if (group_.rank() == 0) {
    try {
      if (writing_.valid()) writing_.get();
      return true;
    } catch (const CommunicationError&) {
      return !unwritten_best_;
    }
  }
  if (!unwritten_best_) return true;
  if (unwritten_best_->tensors.empty()) return false;
  write_safetensors(run / run_files::kBestWeights, *unwritten_best_);
  return true;
}

}  // namespace halay
