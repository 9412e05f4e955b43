#pragma once

#include <optional>
#include <string>

// MPI never reports that a rank has died: a wait for it just goes on. These functions let one
// thread tell all waits and passes of this process. Any thread may call them.
namespace halay {

struct PeerLoss {
  /// This is -1 if the rank is not known.
  int rank = -1;
  std::string cause;
};

/// Does nothing if a loss is already known.
void note_peer_loss(const PeerLoss& loss);
std::optional<PeerLoss> known_peer_loss();
void forget_peer_loss();

/// Throws CommunicationError if a loss is known. Otherwise it costs one load.
void require_no_peer_loss();

}  // namespace halay
