#pragma once

#include "collectives/engine/stall_probe.h"

namespace halay::collectives {

/// One wait in which nothing moves, from its start to the warning and the deadline.
class StallTimer {
 public:
  StallTimer(const Transport& transport, StallProbe& stall_probe, Seconds timeout)
      : transport_(transport), stall_probe_(stall_probe), timeout_(timeout) {}

  Seconds elapsed() { return waiting_.read(); }

  /// Call it now and then while waiting for `ticket`. Throws CommunicationError once time is up,
  /// which names `awaited_peer` only if the roll call finds no one else.
  void check(const ProbeMessage& own, std::int64_t ticket, std::string_view operation,
             int awaited_peer);

 private:
  /// Whether its parent in a binomial tree waits too. If all ranks asked all others, MPI would open
  /// a connection between each pair.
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
  /// When a rank was last known to be at a task that may take long.
  Seconds excused_at_{};
  bool warned_ = false;
  /// Whether another rank reports first.
  bool defers_ = false;
};

}  // namespace halay::collectives
