#pragma once

#include <vector>

#include "collectives/schedule/pipeline.h"
#include "collectives/transport/transport.h"
#include "core/comm/communicator.h"

namespace halay {

/// Runs one pipeline at a time on a transport, and never blocks.
class Executor {
 public:
  /// No segment of a pipeline may be larger than `segment_bytes`.
  Executor(Transport& transport, std::int64_t segment_bytes);

  /// `pipeline` and `buffer` must stay until `finished`.
  void begin(const Pipeline& pipeline, BufferView buffer, ReduceOp op);

  /// Does all that can be done without waiting. Returns whether anything happened.
  bool advance();

  bool finished() const;

  /// The rank that an unfinished pipeline is waiting for.
  int awaited_peer() const;

 private:
  /// Messages in flight in each direction.
  static constexpr int kWindow = 4;
  static_assert(2 * kWindow <= Transport::kLanes);

  struct Counters {
    std::int64_t started = 0;
    std::int64_t finished = 0;
  };

  static int send_lane(std::int64_t index) { return static_cast<int>(index % kWindow); }
  static int receive_lane(std::int64_t index) { return kWindow + send_lane(index); }

  bool may_touch(const Segment& segment) const;
  std::span<std::byte> landing_place(std::int64_t receive_index);

  bool start_receive();
  bool start_send();
  bool finish_receive();
  bool finish_send();

  Transport& transport_;
  std::int64_t segment_bytes_;
  std::vector<std::byte> scratch_;

  const Pipeline* pipeline_ = nullptr;
  BufferView buffer_;
  ReduceOp op_ = ReduceOp::kSum;
  Counters sends_;
  Counters receives_;
};

}  // namespace halay
