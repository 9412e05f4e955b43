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

/// Describes one collective operation. Every kind except kAlltoall works in place on `buffer`.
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
  /// For kAlltoall, the buffer that receives the ranks' parts, in rank order.
  BufferView result;
  /// Only an allreduce of float32 can be compressed.
  Compression compression = Compression::kNone;
  /// Moves no data, and only checks that all ranks start the same collective. halay sets it where
  /// the data moves by other means, as through NCCL.
  bool check_only = false;
  /// DistributedOptimizer sets this to a gradient bucket's index, which labels the collective in a
  /// timeline.
  std::int64_t bucket = -1;
};

/// These functions return views of string literals.
std::string_view name_of(Collective::Kind kind);
std::string_view name_of(ReduceOp op);
std::string_view name_of(Compression compression);
std::string_view name_of(Algorithm algorithm);

}  // namespace halay
