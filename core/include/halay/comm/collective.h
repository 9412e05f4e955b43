#pragma once

#include <string_view>
#include <vector>

#include "halay/device/buffer.h"
#include "halay/device/event.h"

namespace halay {

/// Integer sums and products wrap, and an integer average is rounded towards zero. kMin and kMax
/// propagate NaN, except through NCCL.
enum class ReduceOp : std::uint8_t { kSum, kMin, kMax, kAverage, kProduct };

/// Selects the format in which float32 values are sent. Sums are still computed in float32.
enum class Compression : std::uint8_t { kNone, kFloat16, kBfloat16 };

/// Selects how host memory is reduced. docs/collectives.md describes what kAuto chooses.
enum class Algorithm : std::uint8_t { kAuto, kRing, kHierarchy, kDoubling };

/// Fixes the order of a reduce-scatter's sums, and with it their rounding.
enum class Order : std::uint8_t {
  kAny,
  /// A reduce-scatter is the first half of an allreduce, and gives the same bits. An allgather is
  /// the second half. Both take their shards from `Communicator::allreduce_shards`, and no `sizes`.
  kAsAllreduce,
  /// A reduce-scatter of float32 adds the ranks' terms to `Collective::result` one by one, from
  /// rank 0 on. The bits then depend on neither the hosts nor the algorithm.
  kByRank
};

/// Describes one collective operation. It works in place on `buffer`, unless it takes a `result`.
struct Collective {
  enum class Kind : std::uint8_t {
    kAllreduce,
    kReduceScatter,
    kAllgather,
    kBroadcast,
    kBarrier,
    kAlltoall
  };

  Kind kind = Kind::kBarrier;
  BufferView buffer;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  /// If this is set, the buffer is not touched before the event is reached.
  const Event* after = nullptr;
  /// Gives uneven parts, in elements, and must be the same on all ranks. Leave it empty for even
  /// parts. For kReduceScatter and kAllgather, entry r is the size of rank r's shard. For
  /// kAlltoall, entry i * size + j is what rank i sends to rank j.
  std::vector<std::int64_t> sizes;
  /// For kAlltoall, the buffer that receives the ranks' parts, in rank order. For Order::kByRank,
  /// the running sum of this rank's shard.
  BufferView result;
  /// Only an allreduce or a reduce-scatter of float32 can be compressed.
  Compression compression = Compression::kNone;
  /// Moves no data, and only checks that all ranks start the same collective. halay sets it where
  /// the data moves by other means, as through NCCL.
  bool check_only = false;
  /// DistributedOptimizer sets this to a gradient bucket's index, which labels the collective in a
  /// timeline.
  std::int64_t bucket = -1;
  Order order = Order::kAny;
  /// An allreduce and its halves cut the buffer into shards only at multiples of this many
  /// elements.
  std::int32_t granule = 1;
};

/// These functions return views of string literals.
std::string_view name_of(Collective::Kind kind);
std::string_view name_of(ReduceOp op);
std::string_view name_of(Compression compression);
std::string_view name_of(Algorithm algorithm);
std::string_view name_of(Order order);

}  // namespace halay
