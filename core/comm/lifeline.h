#pragma once

#include <array>
#include <mutex>
#include <thread>

#include "core/base/descriptor.h"
#include "core/base/peer_loss.h"
#include "halay/comm/communicator.h"

namespace halay {

/// Tells all ranks at once when one of them dies, through `note_peer_loss`.
///
/// The ranks form a ring of idle TCP connections. The kernel closes those of a dead process,
/// however it has died and whatever has launched it, and its neighbours pass the news on. A frozen
/// rank closes nothing, and is left to the collectives' timeout. So is a host that has lost its
/// power or its link, unless the job can go on without it.
class Lifeline {
 public:
  /// The group has at least two ranks. Collective.
  explicit Lifeline(Communicator& group);
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  /// Tells the neighbours that this rank leaves in order, and forgets any loss.
  ~Lifeline();

  /// Makes a loss known to this process and to all ranks that can still be reached.
  void announce(const PeerLoss& loss);

 private:
  void watch();
  /// Only the first message is sent.
  void send_once(const std::string& message);

  std::array<Descriptor, 2> sockets_;
  /// Each neighbour's rank, with the start of a sentence about its loss.
  std::array<PeerLoss, 2> neighbours_;
  std::once_flag sent_;
  Descriptor closing_;
  std::thread watcher_;
};

}  // namespace halay
