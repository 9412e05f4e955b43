#include "collectives/engine/roll_call.h"

#include <algorithm>

namespace halay::collectives {

void RollCall::listen(const Note& own) {
  while (const auto incoming = transport_.take_note()) {
    const auto& [sender, note] = *incoming;
    if (note.is_answer) {
      peers_[sender] = {note};
    } else {
      transport_.send_note(sender, {true, own.excused, own.started});
    }
  }
}

void RollCall::ask() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank == transport_.rank() || peers_[rank].asked) continue;
    peers_[rank].asked.emplace();
    transport_.send_note(rank, {});
  }
}

RollCall::Finding RollCall::find(std::int64_t ticket, Seconds patience) const {
  Finding finding;
  std::vector<Seconds> owed(peers_.size());
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const Peer& peer = peers_[rank];
    if (rank == transport_.rank()) continue;
    if (peer.asked) owed[rank] = peer.asked->elapsed();
    if (owed[rank] > patience) {
      finding.silent.push_back(rank);
    } else if (peer.latest.started < ticket) {
      (peer.latest.excused ? finding.excused : finding.behind).push_back(rank);
    } else if (rank < transport_.rank()) {
      finding.first_to_wait = false;
    }
  }
  // A rank that has given up the wait falls silent too, but later.
  std::stable_sort(finding.silent.begin(), finding.silent.end(),
                   [&](int left, int right) { return owed[left] > owed[right]; });
  return finding;
}

}  // namespace halay::collectives
