#include "launcher/runtime/memory_need.h"

#include "core/comm/device_communicator.h"
#include "core/graph/model_impl.h"

namespace halay {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);
constexpr std::int64_t kCpuScratchBytes = 64 << 20;
constexpr std::int64_t kGpuScratchBytes = 512 << 20;

/// Returns the bytes of this rank's shards of one arena.
std::int64_t shard_bytes(const TrainingShape& job, std::int64_t elements,
                         const Communicator& group) {
  const bool are_even =
      job.sharding != Sharding::kOptimizer || job.model.slices > 0 || uses_nccl(group);
  return kFloatBytes * (are_even ? divide_up(elements, group.size())
                                 : group.allreduce_shards(elements, 1)[group.rank()].size());
}

std::int64_t activation_bytes(const TrainingShape& job, const ParameterLayout& layout,
                              std::int64_t replicas, Memory memory) {
  const ModelOptions& options = job.model;
  const auto bytes_of = [&](PassSpec pass) {
    pass.bfloat16 = bfloat16_use(options, memory);
    pass.sharded = job.sharding == Sharding::kParameters;
    return make_plan(job.graph, layout, pass).activation_bytes;
  };
  const std::int64_t passes =
      options.slices > 0 ? divide_up(options.slices, replicas) : options.passes;
  const std::int64_t rows =
      divide_up(job.global_batch, options.slices > 0 ? options.slices : passes * replicas);
  const bool adds = passes > 1 && options.slices == 0 && job.sharding != Sharding::kParameters;
  std::int64_t bytes = bytes_of(training_pass(options, rows, adds));
  if (job.evaluates) bytes = std::max(bytes, bytes_of({.rows = evaluation_batch(job.graph)}));
  // The loader fills two batches while the model reads a third.
  const std::int64_t batch = std::min(passes * rows, job.global_batch);
  return bytes + 3 * batch * element_count(job.graph.sample_shape()) * kFloatBytes;
}

}  // namespace

MemoryNeed memory_need(const TrainingShape& job, const Communicator& group, Memory memory) {
  const int parts = job.model.split != nullptr ? job.model.split->parts() : 1;
  const ParameterLayout layout(job.graph, parts);
  const std::int64_t whole = layout.elements() * kFloatBytes;
  const std::int64_t changing = layout.gradient_elements() * kFloatBytes;
  const std::int64_t shard = shard_bytes(job, layout.gradient_elements(), group);
  const bool shards_all = job.sharding == Sharding::kParameters;
  std::int64_t states = std::ssize(job.optimizer.state_names);
  const SyncOptions& sync = job.distributed.sync;
  const bool is_alone = sync.is_asynchronous();
  if (sync.every > 0 && !is_alone) states += sync.method == SyncOptions::Method::kMomentum ? 2 : 1;

  MemoryNeed need{
      .weights = shards_all ? shard_bytes(job, layout.elements(), group) : whole,
      .gradients = shards_all ? shard : changing,
      .optimizer = states * (job.sharding == Sharding::kNone ? changing : shard),
      .activations = activation_bytes(job, layout, is_alone ? 1 : group.size() / parts, memory)};
  // A rank's pull, its commit, its shard of the centre and the others' commits to that lie on the
  // host. So do the spare copies of two steps.
  if (memory == Memory::kHost && is_alone) need.optimizer += 3 * changing;
  if (memory == Memory::kHost && job.sharding != Sharding::kNone && job.spare_copies > 0)
    need.optimizer +=
        2 * (job.spare_copies + 1) * (states + 1) * shard_bytes(job, layout.elements(), group);
  // A small model has small filters to transform, and small pieces to save.
  need.scratch = memory == Memory::kDevice
                     ? kGpuScratchBytes
                     : std::min(kCpuScratchBytes, 2 * whole + need.activations);
  if (job.model.slices > 0 && job.sharding != Sharding::kParameters) need.gradients += shard;
  // NCCL's sums in rank order, and those in bfloat16, pass through a buffer as large as a bucket.
  if (uses_nccl(group) &&
      (job.model.slices > 0 || job.distributed.compression != Compression::kNone)) {
    std::int64_t largest = 0;
    for (const Parameter& parameter : layout.parameters())
      largest = std::max(largest, parameter.range.size());
    need.scratch += largest * kFloatBytes;
  }
  return need;
}

}  // namespace halay
