#pragma once

#include "launcher/runtime/memory_need.h"

namespace halay {

struct ShardingChoice {
  /// The options of the job, with the sharding applied.
  ModelOptions model;
  DistributedOptions distributed;
  /// A line for the log, which is empty if nothing is sharded.
  std::string summary;
  /// What the host will have left once training runs.
  std::int64_t spare_host_bytes = 0;
};

/// Applies `flag`, which is a value of --shard. For "auto" it shards as little as fits every host
/// or GPU, since whole replicas are what survives a lost rank.
///
/// If the job does not fit, all ranks throw an error that says what would. Past its limit, a
/// control group would have a rank killed without any message. Collective.
ShardingChoice choose_sharding(TrainingShape job, const std::string& flag, Communicator& group,
                               const Device& device);

}  // namespace halay
