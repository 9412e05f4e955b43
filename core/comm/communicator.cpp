#include "core/comm/communicator.h"

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {

using Kind = Collective::Kind;

std::string_view name_of(Kind kind) {
  switch (kind) {
    case Kind::kAllreduce:
      return "allreduce";
    case Kind::kReduceScatter:
      return "reduce-scatter";
    case Kind::kAllgather:
      return "allgather";
    case Kind::kBroadcast:
      return "broadcast";
    case Kind::kBarrier:
      break;
  }
  return "barrier";
}

void Work::wait() const {
  if (communicator_ != nullptr) communicator_->finish(ticket_);
}

void Communicator::check_arguments(const Collective& collective) const {
  if (collective.root < 0 || collective.root >= size()) {
    throw InputError(fmt::format("root {} is not among the {} of this group", collective.root,
                                 counted(size(), "rank")));
  }
}

void Communicator::allreduce(BufferView buffer, ReduceOp op) {
  start({.kind = Kind::kAllreduce, .buffer = buffer, .op = op}).wait();
}

void Communicator::reduce_scatter(BufferView buffer, ReduceOp op) {
  start({.kind = Kind::kReduceScatter, .buffer = buffer, .op = op}).wait();
}

void Communicator::allgather(BufferView buffer) {
  start({.kind = Kind::kAllgather, .buffer = buffer}).wait();
}

void Communicator::broadcast(BufferView buffer, int root) {
  start({.kind = Kind::kBroadcast, .buffer = buffer, .root = root}).wait();
}

void Communicator::barrier() { start({.kind = Kind::kBarrier}).wait(); }

}  // namespace halay
