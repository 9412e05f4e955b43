#include "halay/comm/collective.h"

#include <algorithm>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

using Kind = Collective::Kind;

template <class Size>
std::vector<Range> one_after_another(int count, const Size& size_of) {
  std::vector<Range> ranges;
  std::int64_t end = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    ranges.push_back({end, end + size_of(index)});
    end = ranges.back().end;
  }
  return ranges;
}

void require_filled(std::string_view what, const BufferView& view,
                    const std::vector<Range>& parts) {
  if (parts.back().end == view.elements) return;
  throw InputError(fmt::format("the {} has {}, but its parts add up to {}", what,
                               counted(view.elements, "element"), parts.back().end));
}

template <class Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

}  // namespace

std::vector<Range> Collective::shards(int ranks) const {
  return one_after_another(ranks, [&](std::int64_t rank) {
    if (kind == Kind::kBroadcast) return rank == root ? buffer.elements : 0;
    return sizes.empty() ? share_of(buffer.elements, ranks, rank).size() : sizes[rank];
  });
}

std::vector<Range> Collective::outgoing(int rank, int ranks) const {
  if (sizes.empty()) return shards(ranks);
  return one_after_another(
      ranks, [&](std::int64_t peer) { return sizes[std::int64_t{rank} * ranks + peer]; });
}

std::vector<Range> Collective::incoming(int rank, int ranks) const {
  return one_after_another(ranks, [&](std::int64_t peer) {
    return sizes.empty() ? share_of(buffer.elements, ranks, rank).size()
                         : sizes[peer * ranks + rank];
  });
}

bool Collective::may_overflow_on_the_way() const {
  const bool is_narrow = visit_type(buffer.type, []<class T>(T /*zero*/) {
    return std::is_same_v<T, Float16> || (std::is_integral_v<T> && sizeof(T) < 8);
  });
  return reduces() && op == ReduceOp::kAverage && is_narrow;
}

void Collective::check(int rank, int ranks) const {
  if (root < 0 || root >= ranks) {
    throw InputError(
        fmt::format("root {} is not among the {} of this group", root, counted(ranks, "rank")));
  }
  if (compression != Compression::kNone &&
      (kind != Kind::kAllreduce || buffer.type != DataType::kFloat32)) {
    throw InputError("only an allreduce of float32 can be compressed");
  }
  if (!sizes.empty()) {
    const bool sharded = kind == Kind::kReduceScatter || kind == Kind::kAllgather;
    const std::int64_t due =
        kind == Kind::kAlltoall ? std::int64_t{ranks} * ranks : (sharded ? ranks : 0);
    if (std::ssize(sizes) != due || *std::min_element(sizes.begin(), sizes.end()) < 0) {
      throw InputError(fmt::format("{} on {} takes {} sizes, none of them negative", name_of(kind),
                                   counted(ranks, "rank"), due));
    }
    require_filled("buffer", buffer, sharded ? shards(ranks) : outgoing(rank, ranks));
  }
  if (kind != Kind::kAlltoall) return;
  if (result.type != buffer.type || result.memory != buffer.memory)
    throw InputError("alltoall needs a result of the buffer's type and memory");
  require_filled("result", result, incoming(rank, ranks));
}

std::string_view name_of(Kind kind) {
  return pick(kind,
              {"allreduce", "reduce-scatter", "allgather", "broadcast", "barrier", "alltoall"});
}
std::string_view name_of(ReduceOp op) {
  return pick(op, {"sum", "min", "max", "average", "product"});
}
std::string_view name_of(Compression compression) {
  return pick(compression, {"none", "fp16", "bf16"});
}
std::string_view name_of(Algorithm algorithm) {
  return pick(algorithm, {"auto", "ring", "hierarchy", "doubling"});
}

}  // namespace halay
