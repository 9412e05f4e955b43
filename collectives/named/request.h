#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "halay/comm/collective.h"

// Operations that ranks match by name, and may therefore submit in any order.
namespace halay::collectives {

/// What a rank tells the others of one tensor.
struct Extent {
  DataType type = DataType::kUint8;
  std::int64_t row_elements = 1;
  /// For an alltoall or a reduce-scatter, how many rows go to each rank. Otherwise one count.
  std::vector<std::int64_t> rows;
};

/// What a rank tells the others in a round.
struct RequestHeader {
  enum class Type : std::uint8_t {
    kOperation,
    /// It gives zeros to every allreduce, until all ranks have joined.
    kJoin,
    /// It submits nothing more.
    kLeave,
    /// It has waited too long for the operation of this name.
    kGiveUp
  };

  Type type = Type::kOperation;
  std::string name;
  /// All that must be the same on every rank, in words.
  std::string signature;
  Collective::Kind kind = Collective::Kind::kBarrier;
  ReduceOp op = ReduceOp::kSum;
  /// In place of `op`, on host memory.
  enum class Adasum : std::uint8_t { kNo, kOverRanks, kOverHosts } adasum = Adasum::kNo;
  int root = 0;
  bool on_gpu = false;
  std::vector<Extent> extents;
};

struct Request {
  RequestHeader header;
  /// One for each extent. They belong to the operation until it has ended.
  std::vector<BufferView> buffers;
  /// For buffers on a GPU: when they may be touched.
  std::unique_ptr<Event> ready;
};

/// What an allgather or an alltoall gives for one tensor.
struct Received {
  std::shared_ptr<Buffer> memory;
  /// From each rank.
  std::vector<std::int64_t> rows;
};

}  // namespace halay::collectives
