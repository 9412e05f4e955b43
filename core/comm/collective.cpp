#include "halay/comm/collective.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/comm/collective_traits.h"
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

void check_order(const Collective& collective, int rank, int ranks) {
  const bool is_half =
      collective.kind == Kind::kReduceScatter || collective.kind == Kind::kAllgather;
  if (collective.order == Order::kAsAllreduce && (!is_half || !collective.sizes.empty()))
    throw InputError("a half of an allreduce is a reduce-scatter or an allgather without sizes");
  if (collective.order != Order::kByRank) return;
  const BufferView& result = collective.result;
  if (collective.kind != Kind::kReduceScatter || collective.op != ReduceOp::kSum ||
      collective.buffer.type != DataType::kFloat32 || collective.compression != Compression::kNone)
    throw InputError("only an uncompressed reduce-scatter can sum float32 in rank order");
  if (result.type != DataType::kFloat32 || result.memory != collective.buffer.memory ||
      result.elements != shards_of(collective, ranks)[rank].size())
    throw InputError("a sum in rank order needs a result like this rank's shard");
}

template <class Enum>
std::string_view pick(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

}  // namespace

bool sum_may_overflow(const Collective& collective) {
  const bool is_narrow = visit_type(collective.buffer.type, []<class T>(T /*zero*/) {
    return std::is_same_v<T, Float16> || (std::is_integral_v<T> && sizeof(T) < 8);
  });
  return is_reduction(collective) && collective.op == ReduceOp::kAverage && is_narrow;
}

std::vector<Range> even_shards(Range range, int count, std::int64_t granule) {
  const auto edge = [&](std::int64_t granules) {
    return std::min(range.begin + granules * granule, range.end);
  };
  std::vector<Range> shards(count);
  for (int index = 0; index < count; ++index) {
    const Range share = share_of(divide_up(range.size(), granule), count, index);
    shards[index] = {edge(share.begin), edge(share.end)};
  }
  return shards;
}

std::vector<Range> shards_of(const Collective& collective, int ranks) {
  const std::int64_t elements = collective.buffer.elements;
  if (collective.kind != Kind::kBroadcast && collective.sizes.empty())
    return even_shards({0, elements}, ranks, collective.granule);
  return one_after_another(ranks, [&](std::int64_t rank) {
    if (collective.kind == Kind::kBroadcast) return rank == collective.root ? elements : 0;
    return collective.sizes[rank];
  });
}

std::vector<Range> send_ranges(const Collective& collective, int rank, int ranks) {
  if (collective.sizes.empty()) return shards_of(collective, ranks);
  return one_after_another(ranks, [&](std::int64_t peer) {
    return collective.sizes[std::int64_t{rank} * ranks + peer];
  });
}

std::vector<Range> receive_ranges(const Collective& collective, int rank, int ranks) {
  return one_after_another(ranks, [&](std::int64_t peer) {
    return collective.sizes.empty() ? share_of(collective.buffer.elements, ranks, rank).size()
                                    : collective.sizes[peer * ranks + rank];
  });
}

void check_collective(const Collective& collective, int rank, int ranks) {
  const Kind kind = collective.kind;
  const BufferView& buffer = collective.buffer;
  if (collective.root < 0 || collective.root >= ranks) {
    throw InputError(fmt::format("root {} is not among the {} of this group", collective.root,
                                 counted(ranks, "rank")));
  }
  if (collective.compression != Compression::kNone &&
      (!is_reduction(collective) || buffer.type != DataType::kFloat32)) {
    throw InputError("only an allreduce or a reduce-scatter of float32 can be compressed");
  }
  if (collective.granule < 1 || (collective.granule > 1 && kind == Kind::kAlltoall))
    throw InputError("a granule has at least one element, and an alltoall takes none");
  if (const std::vector<std::int64_t>& sizes = collective.sizes; !sizes.empty()) {
    const bool sharded = kind == Kind::kReduceScatter || kind == Kind::kAllgather;
    const std::int64_t due =
        kind == Kind::kAlltoall ? std::int64_t{ranks} * ranks : (sharded ? ranks : 0);
    if (std::ssize(sizes) != due || *std::min_element(sizes.begin(), sizes.end()) < 0) {
      throw InputError(fmt::format("{} on {} takes {} sizes, none of them negative", name_of(kind),
                                   counted(ranks, "rank"), due));
    }
    require_filled("buffer", buffer,
                   sharded ? shards_of(collective, ranks) : send_ranges(collective, rank, ranks));
  }
  check_order(collective, rank, ranks);
  if (kind != Kind::kAlltoall) return;
  if (collective.result.type != buffer.type || collective.result.memory != buffer.memory)
    throw InputError("alltoall needs a result of the buffer's type and memory");
  require_filled("result", collective.result, receive_ranges(collective, rank, ranks));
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
std::string_view name_of(Order order) {
  return pick(order, {"any order", "an allreduce's order", "rank order"});
}

}  // namespace halay
