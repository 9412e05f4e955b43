#pragma once

#include "collectives/engine/stall_probe.h"

namespace halay::collectives {

/// Times one wait in which a collective makes no progress. It first logs a warning, and throws at
/// the timeout.
class StallTimer {
 public:
  StallTimer(const Transport& transport, StallProbe& stall_probe, Seconds timeout)
      : transport_(transport), stall_probe_(stall_probe), timeout_(timeout) {}

  Seconds elapsed() { return waiting_.read(); }

  /// Call this periodically while waiting for `ticket`. Throws CommunicationError at the timeout.
  /// The error names `awaited_peer` only if the probe finds no other rank at fault.
  void check(const ProbeMessage& own, std::int64_t ticket, std::string_view operation,
             int awaited_peer);

 private:
  /// Returns whether this rank can leave the probing to its parent in a binomial tree, because the
  /// parent is waiting too. If every rank probed every other, MPI would open a connection between
  /// each pair.
  bool defers_to_parent(Seconds now, Seconds answer_timeout);
  std::string describe_stall(const StallProbe::Diagnosis& diagnosis, Seconds time,
                             std::string_view operation, int awaited_peer) const;

  const Transport& transport_;
  StallProbe& stall_probe_;
  Seconds timeout_;
  WaitClock waiting_;
  Seconds asked_at_{};
  Seconds parent_asked_at_{};
  bool asks_all_ = false;
  bool is_for_excused_ = false;
  /// The last time at which this wait was known to be for an excused rank.
  Seconds excused_at_{};
  bool warned_ = false;
  /// Whether another rank is expected to report the stall first.
  bool defers_ = false;
};

}  // namespace halay::collectives
