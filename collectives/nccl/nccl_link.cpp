#include "collectives/nccl/nccl_link.h"

#include <utility>

#include "core/base/back_off.h"
#include "core/base/log.h"
#include "core/base/peer_loss.h"
#include "core/base/text.h"
#include "core/base/wait_clock.h"
#include "core/comm/collective_traits.h"
#include "halay/base/errors.h"
#include "halay/comm/agreement.h"

namespace halay::nccl {
namespace {

using Kind = Collective::Kind;

void check(ncclResult_t result, std::string_view action) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw CommunicationError(fmt::format("NCCL failed during {}: {}: {} (NCCL_DEBUG=WARN tells more)",
                                       action, ncclGetErrorString(result),
                                       ncclGetLastError(nullptr)));
}

/// NCCL has no 16-bit integers. They are only copied and never reduced, so they are sent as
/// float16.
ncclDataType_t type_of(DataType type) {
  constexpr std::array kTypes{ncclUint8,   ncclInt8,     ncclFloat16, ncclFloat16,
                              ncclUint32,  ncclInt32,    ncclUint64,  ncclInt64,
                              ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64};
  return kTypes.at(static_cast<std::size_t>(type));
}

/// kAverage maps to ncclSum, since ncclAvg scales each term and so rounds differently from a sum
/// that is divided afterwards.
ncclRedOp_t op_of(ReduceOp op) {
  constexpr std::array kOps{ncclSum, ncclMin, ncclMax, ncclSum, ncclProd};
  return kOps.at(static_cast<std::size_t>(op));
}

std::string version_text() {
  int code = 0;
  check(ncclGetVersion(&code), "start-up");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace

Link::Link(Communicator& host, Seconds timeout, Explainer explain_stall)
    : explain_stall_(std::move(explain_stall)), rank_(host.rank()), size_(host.size()) {
  ncclUniqueId id{};
  if (rank_ == 0) check(ncclGetUniqueId(&id), "start-up");
  host.broadcast(view_of(id.internal));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    check(ncclCommInitRankConfig(&communicator_, size_, id, rank_, &config), "start-up");
    wait_until_ready("start-up", timeout);
  } catch (...) {
    abort();
    throw;
  }
  if (rank_ == 0) log::info(fmt::format("gradients travel through NCCL {}", version_text()));
}

bool Link::can_run(const Collective& collective) {
  const DataType type = collective.buffer.type;
  const bool short_integers = type == DataType::kUint16 || type == DataType::kInt16;
  const bool needs_wider = sum_may_overflow(collective) && type != DataType::kFloat16;
  return !(is_reduction(collective) && short_integers) && !needs_wider;
}

void Link::enqueue(std::span<const Collective> collectives, cudaStream_t stream, Seconds timeout) {
  const std::string_view name = name_of(collectives.front().kind);
  check(ncclGroupStart(), name);
  try {
    for (const Collective& collective : collectives) issue(collective, stream);
  } catch (...) {
    // The group must be ended, or NCCL would defer the abort's clean-up and every later call of
    // this thread.
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd(), name);
  wait_until_ready(name, timeout);
}

void Link::issue(const Collective& collective, cudaStream_t stream) {
  const BufferView& all = collective.buffer;
  const ncclDataType_t type = type_of(all.type);
  const ncclRedOp_t op = op_of(collective.op);
  const auto shard = [&](int rank) { return all.slice(shards_of(collective, size_)[rank]); };
  const auto issued = [&](ncclResult_t result) { check(result, name_of(collective.kind)); };
  const auto broadcast = [&](BufferView part, int root) {
    issued(ncclBroadcast(part.data, part.data, part.elements, type, root, communicator_, stream));
  };

  if (collective.kind == Kind::kAllreduce) {
    issued(ncclAllReduce(all.data, all.data, all.elements, type, op, communicator_, stream));
  } else if (collective.kind == Kind::kBroadcast) {
    broadcast(all, collective.root);
  } else if (collective.kind == Kind::kAlltoall) {
    issue_alltoall(collective, stream);
  } else if (collective.sizes.empty() &&
             all.elements % (std::int64_t{size_} * collective.granule) == 0) {
    const BufferView own = shard(rank_);
    issued(
        collective.kind == Kind::kAllgather
            ? ncclAllGather(own.data, all.data, own.elements, type, communicator_, stream)
            : ncclReduceScatter(all.data, own.data, own.elements, type, op, communicator_, stream));
  } else {
    // ncclAllGather and ncclReduceScatter need equal shards, so uneven ones take one call each.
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

void Link::issue_alltoall(const Collective& collective, cudaStream_t stream) {
  const std::vector<Range> outgoing = send_ranges(collective, rank_, size_);
  const std::vector<Range> incoming = receive_ranges(collective, rank_, size_);
  for (int peer = 0; peer < size_; ++peer) {
    const BufferView out = collective.buffer.slice(outgoing[peer]);
    const BufferView in = collective.result.slice(incoming[peer]);
    if (out.elements > 0)
      check(ncclSend(out.data, out.elements, type_of(out.type), peer, communicator_, stream),
            "alltoall");
    if (in.elements > 0)
      check(ncclRecv(in.data, in.elements, type_of(in.type), peer, communicator_, stream),
            "alltoall");
  }
}

void Link::poll() {
  ncclResult_t state = ncclSuccess;
  check(ncclCommGetAsyncError(communicator_, &state), "a collective");
  check(state, "a collective");
}

void Link::wait_until_ready(std::string_view action, Seconds timeout) {
  for (WaitClock waiting;; back_off(waiting.read())) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), action);
    check(state, action);
    if (state == ncclSuccess) return;
    require_no_peer_loss();
    if (waiting.read() > timeout) throw CommunicationError(explain_stall_(action, timeout));
  }
}

void Link::close(Seconds timeout) {
  check(ncclCommFinalize(communicator_), "closing");
  wait_until_ready("closing", timeout);
  check(ncclCommDestroy(std::exchange(communicator_, nullptr)), "closing");
}

void Link::abort() noexcept {
  if (communicator_ != nullptr) ncclCommAbort(std::exchange(communicator_, nullptr));
}

}  // namespace halay::nccl
