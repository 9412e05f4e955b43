#include "collectives/engine/roll_call.h"

#include <algorithm>

namespace halay::collectives {

void RollCall::listen(const Note& own) {
  listened_at_ = clock_.read();
  Note answer = own;
  answer.kind = Note::Kind::kAnswer;
  while (const auto incoming = transport_.take_note()) {
    const auto& [sender, note] = *incoming;
    Peer& peer = peers_[sender];
    switch (note.kind) {
      case Note::Kind::kQuestion:
        transport_.send_note(sender, answer);
        break;
      case Note::Kind::kAnswer:
        peer.latest = note;
        peer.asked_at.reset();
        break;
      case Note::Kind::kFarewell:
        peer.given_up = true;
    }
  }
}

void RollCall::ask(int rank) {
  if (rank == transport_.rank() || peers_[rank].asked_at) return;
  peers_[rank].asked_at = clock_.read();
  transport_.send_note(rank, {});
}

void RollCall::ask_all() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) ask(rank);
}

std::optional<Note> RollCall::answer_of(int rank, Seconds patience) const {
  const Peer& peer = peers_[rank];
  const bool is_silent = peer.asked_at && listened_at_ - *peer.asked_at > patience;
  return is_silent || peer.given_up ? std::nullopt : std::optional(peer.latest);
}

void RollCall::say_farewell() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != transport_.rank()) transport_.send_note(rank, {Note::Kind::kFarewell});
  }
}

RollCall::Finding RollCall::find(std::int64_t ticket, Seconds patience) const {
  Finding finding;
  std::vector<Seconds> owed(peers_.size());
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const Peer& peer = peers_[rank];
    if (rank == transport_.rank()) continue;
    if (peer.asked_at) owed[rank] = listened_at_ - *peer.asked_at;
    if (peer.given_up) {
      finding.given_up.push_back(rank);
      finding.first_to_wait = false;
    } else if (owed[rank] > patience) {
      finding.silent.push_back(rank);
    } else if (peer.latest.started < ticket) {
      (peer.latest.excused ? finding.excused : finding.behind).push_back(rank);
    } else if (rank < transport_.rank()) {
      finding.first_to_wait = false;
    }
  }
  // A rank whose farewell was lost falls silent too, but later.
  std::stable_sort(finding.silent.begin(), finding.silent.end(),
                   [&](int left, int right) { return owed[left] > owed[right]; });
  return finding;
}

}  // namespace halay::collectives
