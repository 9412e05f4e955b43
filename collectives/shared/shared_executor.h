#pragma once

#include "collectives/engine/phase.h"
#include "collectives/engine/reduce.h"
#include "collectives/schedule/route.h"
#include "collectives/shared/windows.h"

namespace halay::collectives {

/// Runs a stage among the ranks of one host. Each rank reduces its own shard, in rank order.
///
/// If all buffers lie in one window, it reads and writes its peers' buffers directly. Otherwise
/// pieces go through the board, in a pipeline: in one round a rank offers piece k of the others'
/// shards, reduces piece k - 1 of its own, and collects piece k - 2 of theirs.
class SharedExecutor final : public Phase {
 public:
  SharedExecutor(SharedSlots& slots, const Windows& windows) : slots_(slots), windows_(windows) {}

  /// `stage` and `buffer` must stay until `finished`.
  void begin(const Stage& stage, BufferView buffer, const Reduction& reduction);

  bool advance() override;
  bool finished() const override { return round_ > last_round_; }
  int awaited_peer() const override { return slots_.awaited_peer(); }

 private:
  int own() const { return slots_.host().position; }
  int ring_size() const { return slots_.host().size(); }

  /// Reduces what lies at each place's address into this rank's, or into all if the stage gathers.
  template <class Address>
  void reduce(std::int64_t elements, const Address& address_of);

  bool all_in_one_window() const;
  void work_in_place();

  /// A slot has a cell for each place, with what its rank offers to that one. The result comes back
  /// in the same cell, which halves the cache lines that change cores.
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
  std::int64_t piece_elements_ = 0;
  std::int64_t round_ = 0;
  std::int64_t last_round_ = 0;
  bool in_place_ = false;
  std::vector<const std::byte*> sources_;
  std::vector<std::byte*> targets_;
};

}  // namespace halay::collectives
