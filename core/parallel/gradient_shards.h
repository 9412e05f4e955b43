#pragma once

#include "core/graph/shards.h"
#include "core/parallel/strategy.h"

namespace halay {

/// Returns the allreduce of one of the buckets.
Collective allreduce_of(Range bucket, const StrategyParts& parts);

/// The part of the summed gradient that a reduce-scatter leaves on this rank.
///
/// Without slices, the sums have the bits of an allreduce, and lie in the gradient arena. With
/// them, each pass's gradients are added to separate sums in rank order. Ranks take the slices in
/// turn, so that is the order of the slices on any rank count.
class GradientShards {
 public:
  /// Collective, so that a rank without room for the sums fails on all ranks.
  explicit GradientShards(const StrategyParts& parts);
  GradientShards(const GradientShards&) = delete;
  GradientShards& operator=(const GradientShards&) = delete;

  const Shards& shards() const { return shards_; }
  ArenaView sums() const;

  /// Prepares the sums for a new step.
  void clear() const;
  Collective reduce_scatter(Range bucket) const;
  /// Returns the allgather that completes a bucket of a whole arena, whose shards are these.
  Collective allgather(BufferView arena, Range bucket) const;

 private:
  /// Returns a collective on the bucket that cuts it into these shards.
  Collective on_shards(Collective::Kind kind, BufferView arena, Range bucket) const;

  const Model& model_;
  Compression compression_;
  Order order_;
  Shards shards_;
  Buffer slice_sums_;
};

}  // namespace halay
