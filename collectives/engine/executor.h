#pragma once

#include <vector>

#include "collectives/engine/phase.h"
#include "collectives/schedule/pipeline.h"
#include "collectives/transport/transport.h"
#include "halay/comm/collective.h"

namespace halay::collectives {

/// Runs one pipeline at a time on a transport, and never blocks.
class Executor final : public Phase {
 public:
  /// No segment of a pipeline may be larger than `segment_bytes`.
  Executor(Transport& transport, std::int64_t segment_bytes);

  /// `pipeline` and `collective` must stay alive until `finished` is true.
  void begin(const Pipeline& pipeline, const Collective& collective, Compression compression);

  /// Rounds `values` as sending them in the last pipeline's format would.
  void round_as_if_sent(BufferView values);

  bool advance() override;
  bool finished() const override;
  int awaited_peer() const override;

 private:
  /// At most this many messages are in flight in each direction.
  static constexpr int kWindow = 16;
  static_assert(2 * kWindow <= Transport::kLanes);

  struct Counters {
    std::int64_t started = 0;
    std::int64_t finished = 0;
  };

  static int send_lane(std::int64_t index) { return static_cast<int>(index % kWindow); }
  static int receive_lane(std::int64_t index) { return kWindow + send_lane(index); }

  bool may_touch(const Segment& segment) const;
  BufferView part_of(const Segment& segment) const;
  bool lands_in_place(const Segment& segment) const {
    return segment.arrival == Arrival::kCopy && compression_ == Compression::kNone;
  }
  /// Returns the lane's scratch memory, cut to the size that `part` has in a message.
  std::span<std::byte> scratch_for(int lane, const BufferView& part) const;
  void merge_received(const Segment& segment, const std::byte* message);

  bool start_receive();
  bool start_send();
  bool finish_receive();
  bool finish_send();

  Transport& transport_;
  std::int64_t segment_bytes_;
  /// Holds one segment for each lane, and one to decode into. It is left uninitialised, so unused
  /// parts take no physical memory.
  std::unique_ptr<std::byte[]> scratch_;  // NOLINT(*-avoid-c-arrays)

  const Pipeline* pipeline_ = nullptr;
  const Collective* collective_ = nullptr;
  Compression compression_ = Compression::kNone;
  Counters sends_;
  Counters receives_;
};

}  // namespace halay::collectives
