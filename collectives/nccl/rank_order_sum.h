#pragma once

#include "core/device/gpu.h"
#include "halay/comm/collective.h"

namespace halay::nccl {

/// Runs a reduce-scatter with Order::kByRank. NCCL's own promises no order, so here an alltoall
/// takes the terms to each shard's owner, which adds them. All work runs on the exchange queue, so
/// one buffer serves all sums.
class RankOrderSum {
 public:
  RankOrderSum(Gpu& gpu, int ranks) : gpu_(gpu), ranks_(ranks) {}

  /// Blocks the host if the buffer must grow.
  void reserve(const Collective& sum);
  /// Returns the alltoall, which must be queued before `add_up`.
  Collective exchange(const Collective& sum) const;
  void add_up(const Collective& sum) const;

 private:
  Gpu& gpu_;
  int ranks_;
  Buffer terms_;
};

}  // namespace halay::nccl
