#pragma once

#include "collectives/transport/transport.h"
#include "core/base/wait_clock.h"

namespace halay::collectives {

/// Finds the rank that stalls a collective. The peer that a rank waits for may itself be waiting,
/// so a rank that has waited long asks all others for their state. The rank at fault either does
/// not answer or has not started the collective.
class StallProbe {
 public:
  struct Diagnosis {
    /// The ranks that have not answered in time.
    std::vector<int> silent;
    /// The ranks that have not started the collective.
    std::vector<int> behind;
    /// The ranks that have not started the collective, but hold an Excuse.
    std::vector<int> excused;
    std::vector<int> given_up;
    /// Whether this rank should report the stall: no lower rank is waiting too, and no rank has
    /// given up and reported it.
    bool first_to_wait = true;
  };

  StallProbe(Transport& transport, int ranks) : transport_(transport), peers_(ranks) {}

  /// Answers the questions that have arrived with `own`, and records the answers that have arrived.
  void listen(const ProbeMessage& own);

  /// `ask` and `ask_all` skip a rank that has not answered the previous question.
  void ask(int rank);
  void ask_all();

  /// Returns the rank's latest answer, or nullopt if the rank has given up or has left a question
  /// unanswered for `answer_timeout`.
  std::optional<ProbeMessage> answer_of(int rank, Seconds answer_timeout) const;

  /// Tells all other ranks that this rank stops waiting, so that they do not blame it for its
  /// silence.
  void announce_give_up();

  /// Classifies the other ranks for the collective with this ticket. A rank is silent if it has
  /// left a question unanswered for `answer_timeout`.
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
