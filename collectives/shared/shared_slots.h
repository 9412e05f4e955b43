#pragma once

#include <atomic>
#include <memory>

#include "collectives/engine/signature.h"
#include "collectives/schedule/algorithms.h"

namespace halay::collectives {

/// Where the ranks of a host go through rounds in step. In each, a rank fills a slot, posts it, and
/// reads the others' once all have posted. Two slots take turns: when all have posted a round, none
/// still reads the one before it.
class SharedSlots {
 public:
  static constexpr std::int64_t kPayloadBytes = 512 << 10;
  /// What each rank needs of a window.
  static constexpr std::int64_t kBytesEach = 2 * kPayloadBytes + (64 << 10);

  /// Where a rank's buffer lies: in the group's window of this number, or with 0 in private memory.
  struct WindowOffset {
    std::int64_t window = 0;
    std::int64_t offset = 0;
  };

  /// A few values of payload share the note's cache line.
  struct Slot {
    std::atomic<std::int64_t> round;
    union {
      Signature signature;
      WindowOffset window_offset;
    };
    std::array<std::byte, kPayloadBytes + 64> payload;
  };

  /// From here on the payload is aligned to cache lines.
  static constexpr std::int64_t kAlignedPayloadOffset =
      64 - sizeof(std::int64_t) - sizeof(Signature);

  SharedSlots(std::shared_ptr<std::byte> window, RankRing host)
      : window_(std::move(window)), host_(std::move(host)) {}

  const RankRing& host() const { return host_; }

  /// This rank's, to fill for the next round.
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

  /// Valid from `all_posted` until the next `post`.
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
  /// The places before this have posted the current round.
  int posted_ = 0;
};

}  // namespace halay::collectives
