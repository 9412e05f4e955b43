#include "core/base/peer_loss.h"

#include <atomic>
#include <mutex>

#include "halay/base/errors.h"

namespace halay {
namespace {

std::atomic<bool> is_known = false;
std::mutex mutex;

/// The object is never freed, since threads may outlive static objects.
PeerLoss& latest() {
  static auto* const loss = new PeerLoss;
  return *loss;
}

}  // namespace

void note_peer_loss(const PeerLoss& loss) {
  const std::lock_guard lock(mutex);
  if (!is_known) latest() = loss;
  is_known = true;
}

std::optional<PeerLoss> known_peer_loss() {
  if (!is_known) return std::nullopt;
  const std::lock_guard lock(mutex);
  return latest();
}

void forget_peer_loss() { is_known = false; }

void require_no_peer_loss() {
  if (const std::optional<PeerLoss> loss = known_peer_loss()) throw CommunicationError(loss->cause);
}

}  // namespace halay
