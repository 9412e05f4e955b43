#include "collectives/nccl/rank_order_sum.h"

#include "core/comm/collective_traits.h"

namespace halay::nccl {

void RankOrderSum::reserve(const Collective& sum) {
  const std::int64_t elements = ranks_ * sum.result.elements;
  if (elements <= terms_.view().elements) return;
  gpu_.drain(Queue::kExchange);  // An earlier sum may still be using the old buffer.
  terms_ = {};
  terms_ = gpu_.allocate(elements, DataType::kFloat32);
}

Collective RankOrderSum::exchange(const Collective& sum) const {
  Collective alltoall{.kind = Collective::Kind::kAlltoall,
                      .buffer = sum.buffer,
                      .result = terms_.view().slice({0, ranks_ * sum.result.elements})};
  const std::vector<Range> shards = shards_of(sum, ranks_);
  for (int sender = 0; sender < ranks_; ++sender) {
    for (const Range shard : shards) alltoall.sizes.push_back(shard.size());
  }
  return alltoall;
}

void RankOrderSum::add_up(const Collective& sum) const {
  const std::int64_t each = sum.result.elements;
  for (int rank = 0; rank < ranks_; ++rank)
    gpu_.add(terms_.view().slice({rank * each, (rank + 1) * each}), sum.result, Queue::kExchange);
}

}  // namespace halay::nccl
