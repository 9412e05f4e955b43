#include "core/checkpoint/checkpoint_writer.h"

#include <array>

#include "core/base/environment.h"
#include "core/comm/device_communicator.h"
#include "core/comm/host_memory.h"
#include "halay/comm/agreement.h"

namespace halay {

void CheckpointWriter::start(const Model& model, const DistributedOptimizer& optimizer,
                             CheckpointOptions options) {
  // A thread needs a stack and a heap of its own, and a few pieces of tensors.
  constexpr std::int64_t kThreadBytes = 192 << 20;
  finish();
  ShardedTensors sharded = sharded_state(model, optimizer, group_.size());
  std::optional<Snapshot> snapshot;
  if (group_.rank() == 0) snapshot.emplace(model, optimizer, std::move(options));
  const bool takes_part = snapshot || !sharded.empty();
  const std::int64_t bytes =
      takes_part ? sharded.bytes() + (snapshot ? snapshot->bytes() : 0) + kThreadBytes : 0;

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
  });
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
}

}  // namespace halay
