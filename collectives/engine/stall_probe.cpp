#include "collectives/engine/stall_probe.h"

#include <algorithm>

namespace halay::collectives {

void StallProbe::listen(const ProbeMessage& own) {
  listened_at_ = clock_.read();
  ProbeMessage answer = own;
  answer.kind = ProbeMessage::Kind::kAnswer;
  while (const auto incoming = transport_.receive_probe()) {
    const auto& [sender, probe] = *incoming;
    Peer& peer = peers_[sender];
    switch (probe.kind) {
      case ProbeMessage::Kind::kQuestion:
        transport_.send_probe(sender, answer);
        break;
      case ProbeMessage::Kind::kAnswer:
        peer.latest = probe;
        peer.asked_at.reset();
        break;
      case ProbeMessage::Kind::kGiveUp:
        peer.given_up = true;
    }
  }
}

void StallProbe::ask(int rank) {
  if (rank == transport_.rank() || peers_[rank].asked_at) return;
  peers_[rank].asked_at = clock_.read();
  transport_.send_probe(rank, {});
}

void StallProbe::ask_all() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) ask(rank);
}

std::optional<ProbeMessage> StallProbe::answer_of(int rank, Seconds answer_timeout) const {
  const Peer& peer = peers_[rank];
  const bool is_silent = peer.asked_at && listened_at_ - *peer.asked_at > answer_timeout;
  return is_silent || peer.given_up ? std::nullopt : std::optional(peer.latest);
}

void StallProbe::announce_give_up() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != transport_.rank()) transport_.send_probe(rank, {ProbeMessage::Kind::kGiveUp});
  }
}

StallProbe::Diagnosis StallProbe::diagnose(std::int64_t ticket, Seconds answer_timeout) const {
  Diagnosis diagnosis;
  std::vector<Seconds> unanswered_for(peers_.size());
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const Peer& peer = peers_[rank];
    if (rank == transport_.rank()) continue;
    if (peer.asked_at) unanswered_for[rank] = listened_at_ - *peer.asked_at;
    if (peer.given_up) {
      diagnosis.given_up.push_back(rank);
      diagnosis.first_to_wait = false;
    } else if (unanswered_for[rank] > answer_timeout) {
      diagnosis.silent.push_back(rank);
    } else if (peer.latest.started < ticket) {
      (peer.latest.excused ? diagnosis.excused : diagnosis.behind).push_back(rank);
    } else if (rank < transport_.rank()) {
      diagnosis.first_to_wait = false;
    }
  }
  // The rank that has been silent longest comes first. A rank whose kGiveUp message was lost is
  // silent too, but for a shorter time.
  std::stable_sort(diagnosis.silent.begin(), diagnosis.silent.end(), [&](int left, int right) {
    return unanswered_for[left] > unanswered_for[right];
  });
  return diagnosis;
}

}  // namespace halay::collectives
