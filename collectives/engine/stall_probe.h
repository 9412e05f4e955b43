#pragma once

#include "collectives/transport/transport.h"
#include "core/base/wait_clock.h"

namespace halay::collectives {

/// Finds who holds up a collective. The peer that a rank waits for may be waiting too, so a rank
/// that has waited long asks all others where they are. The guilty one does not answer, or has not
/// started the collective.
class StallProbe {
 public:
  struct Diagnosis {
    std::vector<int> silent;
    std::vector<int> behind;
    /// Ranks that are behind for a good reason.
    std::vector<int> excused;
    std::vector<int> given_up;
    /// Whether no lower rank is waiting too and would say the same, and no rank has said it.
    bool first_to_wait = true;
  };

  StallProbe(Transport& transport, int ranks) : transport_(transport), peers_(ranks) {}

  /// Answers questions with `own`, and takes in answers.
  void listen(const ProbeMessage& own);

  /// These pass over a rank that owes an answer already.
  void ask(int rank);
  void ask_all();

  /// Its latest, unless it has owed one for `patience` or has given up.
  std::optional<ProbeMessage> answer_of(int rank, Seconds answer_timeout) const;

  /// Tells all others that this rank gives up, so that they do not blame it for its silence.
  void announce_give_up();

  /// For the collective with this ticket. A rank is silent if it has owed an answer for `patience`.
  Diagnosis diagnose(std::int64_t ticket, Seconds answer_timeout) const;

 private:
  struct Peer {
    ProbeMessage latest;
    std::optional<Seconds> asked_at;
    bool given_up = false;
  };

  Transport& transport_;
  std::vector<Peer> peers_;
  WaitClock clock_;
  Seconds listened_at_{};
};

}  // namespace halay::collectives
