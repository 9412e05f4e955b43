#include "halay/comm/communicator.h"

#include "core/comm/collective_traits.h"

namespace halay {

using Kind = Collective::Kind;

void Work::wait() const {
  if (communicator_ != nullptr) communicator_->finish(ticket_);
}

std::vector<Range> Communicator::allreduce_shards(std::int64_t elements,
                                                  std::int32_t granule) const {
  return even_shards({0, elements}, size(), granule);
}

void Communicator::allreduce(BufferView buffer, ReduceOp op) {
  run({.kind = Kind::kAllreduce, .buffer = buffer, .op = op});
}

void Communicator::reduce_scatter(BufferView buffer, ReduceOp op, std::vector<std::int64_t> sizes) {
  run({.kind = Kind::kReduceScatter, .buffer = buffer, .op = op, .sizes = std::move(sizes)});
}

void Communicator::allgather(BufferView buffer, std::vector<std::int64_t> sizes) {
  run({.kind = Kind::kAllgather, .buffer = buffer, .sizes = std::move(sizes)});
}

void Communicator::broadcast(BufferView buffer, int root) {
  run({.kind = Kind::kBroadcast, .buffer = buffer, .root = root});
}

void Communicator::alltoall(BufferView buffer, BufferView result, std::vector<std::int64_t> sizes) {
  run({.kind = Kind::kAlltoall, .buffer = buffer, .sizes = std::move(sizes), .result = result});
}

void Communicator::barrier() { run({.kind = Kind::kBarrier}); }

std::vector<std::int64_t> Communicator::gather_sizes(const std::vector<std::int64_t>& own) {
  std::vector<std::int64_t> all(own.size() * size());
  std::copy(own.begin(), own.end(), all.begin() + std::ssize(own) * rank());
  allgather(view_of(all));
  return all;
}

}  // namespace halay
