#include "core/parallel/gradient_shards.h"

#include "core/comm/device_communicator.h"
#include "core/graph/model_impl.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// Statistics are never compressed.
Compression compression_of(Range bucket, const Model& model, Compression wanted) {
  return bucket.end <= layout_of(model).trained_elements() ? wanted : Compression::kNone;
}

Order order_for(const StrategyParts& parts) {
  if (parts.model.options().slices > 0) return Order::kByRank;
  // NCCL chooses the order of its own sums, but fp16 travels on the host's ring.
  const bool in_nccl = uses_nccl(parts.group) && parts.options.compression != Compression::kFloat16;
  return in_nccl ? Order::kAny : Order::kAsAllreduce;
}

}  // namespace

Collective allreduce_of(Range bucket, const StrategyParts& parts) {
  return {.kind = Collective::Kind::kAllreduce,
          .buffer = parts.model.gradients().slice(bucket),
          .compression = compression_of(bucket, parts.model, parts.options.compression),
          .granule = Shards::kGranule};
}

GradientShards::GradientShards(const StrategyParts& parts)
    : model_(parts.model),
      compression_(parts.options.compression),
      order_(order_for(parts)),
      shards_(parts.buckets, parts.group, order_) {
  if (order_ != Order::kByRank) return;
  run_together(parts.group, [&] {
    slice_sums_ = model_.device().allocate(
        shards_.owned_before(layout_of(model_).gradient_elements()), DataType::kFloat32);
  });
}

ArenaView GradientShards::sums() const {
  if (order_ != Order::kByRank) return model_.gradients();
  return {slice_sums_.view(), &shards_, layout_of(model_).gradient_elements()};
}

void GradientShards::clear() const {
  if (order_ == Order::kByRank) model_.device().zero(slice_sums_.view());
}

Collective GradientShards::on_shards(Collective::Kind kind, BufferView arena, Range bucket) const {
  return {.kind = kind,
          .buffer = arena.slice(bucket),
          .order = order_ == Order::kAsAllreduce ? order_ : Order::kAny,
          .granule = Shards::kGranule};
}

Collective GradientShards::reduce_scatter(Range bucket) const {
  Collective sum = on_shards(Collective::Kind::kReduceScatter, model_.gradients(), bucket);
  sum.compression = compression_of(bucket, model_, compression_);
  sum.order = order_;
  if (order_ == Order::kByRank) sum.result = sums().slice(shards_.sections(bucket).at(0).own);
  return sum;
}

Collective GradientShards::allgather(BufferView arena, Range bucket) const {
  return on_shards(Collective::Kind::kAllgather, arena, bucket);
}

}  // namespace halay
