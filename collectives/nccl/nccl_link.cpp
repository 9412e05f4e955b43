#include "collectives/nccl/nccl_link.h"

#include <utility>

#include "core/base/errors.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/comm/agreement.h"

namespace halay::nccl {
namespace {

using Kind = Collective::Kind;

void check(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw CommunicationError(fmt::format("NCCL failed during {}: {}: {} (NCCL_DEBUG=WARN tells more)",
                                       action, ncclGetErrorString(result),
                                       ncclGetLastError(nullptr)));
}

ncclDataType_t type_of(DataType type) {
  switch (type) {
    case DataType::kUint8:
      return ncclUint8;
    case DataType::kInt32:
      return ncclInt32;
    case DataType::kInt64:
      return ncclInt64;
    case DataType::kFloat32:
      return ncclFloat32;
    case DataType::kFloat64:
      break;
  }
  return ncclFloat64;
}

ncclRedOp_t op_of(ReduceOp op) {
  switch (op) {
    case ReduceOp::kMin:
      return ncclMin;
    case ReduceOp::kMax:
      return ncclMax;
    case ReduceOp::kSum:
      break;
  }
  return ncclSum;
}

std::string version_text() {
  int code = 0;
  check(ncclGetVersion(&code), "start-up");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace

Link::Link(Communicator& host, Seconds timeout) : rank_(host.rank()), size_(host.size()) {
  ncclUniqueId id{};
  if (rank_ == 0) check(ncclGetUniqueId(&id), "start-up");
  host.broadcast(view_of(id.internal));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    check(ncclCommInitRankConfig(&communicator_, size_, id, rank_, &config), "start-up");
    settle("start-up", timeout);
  } catch (...) {
    abort();
    throw;
  }
  if (rank_ == 0) log::info(fmt::format("gradients travel through NCCL {}", version_text()));
}

void Link::enqueue(const Collective& collective, cudaStream_t stream, Seconds timeout) {
  const std::string_view name = name_of(collective.kind);
  check(ncclGroupStart(), name);
  issue(collective, stream);
  check(ncclGroupEnd(), name);
  settle(name, timeout);
}

void Link::issue(const Collective& collective, cudaStream_t stream) {
  const BufferView& all = collective.buffer;
  const ncclDataType_t type = type_of(all.type);
  const ncclRedOp_t op = op_of(collective.op);
  const auto shard = [&](int rank) { return all.slice(share_of(all.elements, size_, rank)); };
  const auto issued = [&](ncclResult_t result) { check(result, name_of(collective.kind)); };
  const auto broadcast = [&](BufferView part, int root) {
    issued(ncclBroadcast(part.data, part.data, part.elements, type, root, communicator_, stream));
  };

  if (collective.kind == Kind::kAllreduce) {
    issued(ncclAllReduce(all.data, all.data, all.elements, type, op, communicator_, stream));
  } else if (collective.kind == Kind::kBroadcast) {
    broadcast(all, collective.root);
  } else if (all.elements % size_ == 0) {
    const BufferView own = shard(rank_);
    issued(
        collective.kind == Kind::kAllgather
            ? ncclAllGather(own.data, all.data, own.elements, type, communicator_, stream)
            : ncclReduceScatter(all.data, own.data, own.elements, type, op, communicator_, stream));
  } else {
    // NCCL's own forms need equal shards.
    for (int owner = 0; owner < size_; ++owner) {
      const BufferView part = shard(owner);
      if (collective.kind == Kind::kAllgather) {
        broadcast(part, owner);
      } else {
        issued(ncclReduce(part.data, part.data, part.elements, type, op, owner, communicator_,
                          stream));
      }
    }
  }
}

void Link::poll() {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(communicator_, &state), "a collective");
  check(state, "a collective");
}

void Link::settle(std::string_view action, Seconds timeout) {
  for (const Stopwatch waiting;; back_off(waiting.elapsed())) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), action);
    check(state, action);
    if (state == ncclSuccess) return;
    if (waiting.elapsed() > timeout) {
      throw CommunicationError(
          fmt::format("no answer through NCCL for {:g} s during {}", timeout.count(), action));
    }
  }
}

void Link::close(Seconds timeout) {
  check(ncclCommFinalize(communicator_), "closing");
  settle("closing", timeout);
  check(ncclCommDestroy(std::exchange(communicator_, nullptr)), "closing");
}

void Link::abort() noexcept {
  if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
}

}  // namespace halay::nccl
