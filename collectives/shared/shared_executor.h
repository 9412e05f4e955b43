#pragma once

#include "collectives/engine/phase.h"
#include "collectives/engine/reduce.h"
#include "collectives/schedule/route.h"
#include "collectives/shared/windows.h"

namespace halay::collectives {

/// Runs a stage among the ranks of one host. Each rank reduces its own shard, in rank order.
///
/// If all buffers lie in one shared window, a rank reads and writes its peers' buffers directly.
/// Otherwise the shards go through the slots in pipelined pieces: in one round a rank posts piece k
/// of the other ranks' shards, reduces piece k - 1 of its own shard, and copies back piece k - 2 of
/// theirs.
class SharedExecutor final : public Phase {
 public:
  SharedExecutor(SharedSlots& slots, const Windows& windows) : slots_(slots), windows_(windows) {}

  /// `stage` and `buffer` must stay alive until `finished` is true. If `sum` is not null, the
  /// ranks' terms of this rank's shard are added to it, and the buffer stays as it is.
  void begin(const Stage& stage, BufferView buffer, const Reduction& reduction, std::byte* sum);

  bool advance() override;
  bool finished() const override { return round_ > last_round_; }
  int awaited_peer() const override { return slots_.awaited_peer(); }

 private:
  int own() const { return slots_.host().position; }
  int ring_size() const { return slots_.host().size(); }

  /// Reduces `part` of this rank's shard, which each position has at `address_of(position)`. The
  /// result goes to this rank's address, or to all addresses if the stage gathers.
  template <class Address>
  void reduce(BufferView part, const Address& address_of);

  bool all_in_one_window() const;
  void work_in_place();

  /// Returns the offset, in any slot's payload, of the cell that holds data for the rank at
  /// `position`. That rank writes its result back into the same cell, which halves the cache lines
  /// that move between cores.
  std::int64_t cell(int position) const {
    return SharedSlots::kAlignedPayloadOffset +
           position * piece_elements_ * bytes_per_element(buffer_.type);
  }
  BufferView piece(int position, std::int64_t index) const;
  void post_for_peers(std::int64_t index);
  void prepare_own_piece(std::int64_t index);
  void copy_from_peers(std::int64_t index);

  SharedSlots& slots_;
  const Windows& windows_;
  const Stage* stage_ = nullptr;
  BufferView buffer_;
  Reduction reduction_;
  std::byte* sum_ = nullptr;
  std::int64_t piece_elements_ = 0;
  std::int64_t round_ = 0;
  std::int64_t last_round_ = 0;
  bool in_place_ = false;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> targets_;
};

}  // namespace halay::collectives
