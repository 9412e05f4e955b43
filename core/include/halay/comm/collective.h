#pragma once

#include <string_view>
#include <vector>

#include "halay/device/buffer.h"
#include "halay/device/event.h"

namespace halay {

/// Integers wrap, and their average is rounded towards zero. A NaN wins a minimum or a maximum,
/// except through NCCL.
enum class ReduceOp : std::uint8_t { kSum, kMin, kMax, kAverage, kProduct };

/// The format in which float32 travels in messages. Sums are still made in float32.
enum class Compression : std::uint8_t { kNone, kFloat16, kBfloat16 };

/// How host memory is reduced; docs/collectives.md has the choice that kAuto makes.
enum class Algorithm : std::uint8_t { kAuto, kRing, kHierarchy, kDoubling };

/// One collective operation. All but kAlltoall work in place on `buffer`.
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
  /// If set, the buffer is not touched before this event is reached.
  const Event* after = nullptr;
  /// The same on all ranks, or empty for even parts. For kReduceScatter and kAllgather, the
  /// elements of each rank's shard. For kAlltoall, at i x size + j, those that rank i sends to rank
  /// j.
  std::vector<std::int64_t> sizes;
  /// For kAlltoall: takes what the ranks send, in their order.
  BufferView result;
  /// For kAllreduce of float32.
  Compression compression = Compression::kNone;
  /// Internal. Only checks that all ranks start the same, for a caller that moves the data by other
  /// means.
  bool check_only = false;
  /// Internal. Names it in a timeline, if not negative.
  std::int64_t bucket = -1;
};

/// Each is a literal.
std::string_view name_of(Collective::Kind kind);
std::string_view name_of(ReduceOp op);
std::string_view name_of(Compression compression);
std::string_view name_of(Algorithm algorithm);

}  // namespace halay
