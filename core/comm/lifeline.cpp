#include "core/comm/lifeline.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <sstream>

#include "core/base/text.h"
#include "core/comm/socket_ring.h"

namespace halay {
namespace {

/// Any other message is a lost rank's number and the cause.
constexpr std::string_view kLeaving = "leaving";

}  // namespace

Lifeline::Lifeline(Communicator& group)
    : sockets_(connect_socket_ring(group)), closing_(eventfd(0, EFD_CLOEXEC)) {
  for (const int side : {0, 1}) {
    const int rank = (group.rank() + group.size() + 2 * side - 1) % group.size();
    deaths_[side] = {rank, fmt::format("no answer from rank {} on {}: its process has ended", rank,
                                       group.host_of(rank))};
  }
  watcher_ = std::thread([this] { watch(); });
}

Lifeline::~Lifeline() {
  eventfd_write(closing_.get(), 1);
  watcher_.join();
  send_once(std::string(kLeaving));
  forget_peer_loss();
}

void Lifeline::announce(const PeerLoss& loss) {
  note_peer_loss(loss);
  send_once(fmt::format("{} {}", loss.rank, loss.cause));
}

void Lifeline::send_once(const std::string& message) {
  std::call_once(sent_, [&] {
    for (const Descriptor& socket : sockets_)
      send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
  });
}

void Lifeline::watch() {
  std::array<pollfd, 3> watched{
      {{sockets_[0].get(), POLLIN}, {sockets_[1].get(), POLLIN}, {closing_.get(), POLLIN}}};
  while (watched[2].revents == 0) {
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    for (const int side : {0, 1}) {
      if (watched[side].revents == 0) continue;
      std::string message(1024, '\0');
      message.resize(
          std::max<ssize_t>(recv(watched[side].fd, message.data(), message.size(), 0), 0));
      watched[side].fd = -1;
      if (message == kLeaving) continue;
      PeerLoss loss = deaths_[side];
      if (std::istringstream text(message); !message.empty())
        std::getline(text >> loss.rank >> std::ws, loss.cause);
      return announce(loss);
    }
  }
}

}  // namespace halay
