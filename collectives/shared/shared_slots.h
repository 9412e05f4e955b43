#pragma once

#include <atomic>
#include <memory>

#include "collectives/engine/signature.h"
#include "collectives/schedule/algorithms.h"

namespace halay::collectives {

/// Double-buffered slots in shared memory, through which the ranks of a host exchange data in
/// lockstep rounds. In each round a rank fills its slot, posts it, and reads the others' slots once
/// all have posted. Two slots for each rank are enough: once all ranks have posted a round, none is
/// still reading the previous one.
class SharedSlots {
 public:
  static constexpr std::int64_t kPayloadBytes = 512 << 10;
  /// The bytes of the shared window that each rank needs.
  static constexpr std::int64_t kBytesEach = 2 * kPayloadBytes + (64 << 10);

  /// Locates a rank's buffer by the number of one of the group's windows and an offset into it.
  /// Window 0 means private memory.
  struct WindowOffset {
    std::int64_t window = 0;
    std::int64_t offset = 0;
  };

  /// The payload starts in the same cache line as the round and the signature, so a few values cost
  /// no second line.
  struct Slot {
    std::atomic<std::int64_t> round;
    union {
      Signature signature;
      WindowOffset window_offset;
    };
    std::array<std::byte, kPayloadBytes + 64> payload;
  };

  /// The payload is aligned to a cache line at this offset.
  static constexpr std::int64_t kAlignedPayloadOffset =
      64 - sizeof(std::int64_t) - sizeof(Signature);

  SharedSlots(std::shared_ptr<std::byte> window, RankRing host)
      : window_(std::move(window)), host_(std::move(host)) {}

  const RankRing& host() const { return host_; }

  /// Returns the slot that this rank fills for the next round.
  Slot& next() const { return slot(host_.position, round_ + 1); }

  void post() {
    next().round.store(round_ + 1, std::memory_order_release);
    ++round_;
    posted_ = 0;
  }

  bool all_posted() {
    while (posted_ < host_.size() &&
           slot(posted_, round_).round.load(std::memory_order_acquire) == round_)
      ++posted_;
    return posted_ == host_.size();
  }

  /// Returns a rank's slot of the current round. It is valid from when `all_posted` is true until
  /// the next `post`.
  Slot& posted(int position) const { return slot(position, round_); }

  int awaited_peer() const { return host_.ranks[posted_ % host_.size()]; }

 private:
  Slot& slot(int position, std::int64_t round) const {
    return *reinterpret_cast<Slot*>(window_.get() + position * kBytesEach +
                                    round % 2 * (kBytesEach / 2));
  }

  std::shared_ptr<std::byte> window_;
  RankRing host_;
  std::int64_t round_ = 0;
  /// The ranks at positions below this are known to have posted the current round.
  int posted_ = 0;
};

}  // namespace halay::collectives
