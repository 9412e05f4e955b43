#include "core/comm/lifeline.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <sstream>

#include "core/base/environment.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/comm/device_communicator.h"
#include "core/comm/messages.h"
#include "core/comm/socket_ring.h"

namespace halay {
namespace {

/// Any other message is a lost rank's number and the cause.
constexpr std::string_view kLeaving = "leaving";

Seconds longest_silence(Communicator& group) {
  const auto* messaging = dynamic_cast<const MessagingGroup*>(&host_group(group));
  return std::max(messaging != nullptr ? messaging->timeout() : Seconds(),
                  Communicator::kDefaultTimeout) /
         10;
}

/// Makes the connection fail if the other host's kernel does not answer for `limit`.
void limit_silence(const Descriptor& socket, Seconds limit) {
  constexpr int kProbes = 9;
  const auto interval = static_cast<int>(std::min(limit.count() / (kProbes + 1), 3600.0));
  for (const auto& [level, option, value] :
       {std::tuple<int, int, int>(IPPROTO_TCP, TCP_KEEPIDLE, interval),
        {IPPROTO_TCP, TCP_KEEPINTVL, interval},
        {IPPROTO_TCP, TCP_KEEPCNT, kProbes},
        {SOL_SOCKET, SO_KEEPALIVE, 1}})
    setsockopt(socket.get(), level, option, &value, sizeof value);
}

}  // namespace

Lifeline::Lifeline(Communicator& group)
    : sockets_(connect_socket_ring(group)), closing_(eventfd(0, EFD_CLOEXEC)) {
  for (const int side : {0, 1}) {
    const int rank = (group.rank() + group.size() + 2 * side - 1) % group.size();
    neighbours_[side] = {rank,
                         fmt::format("no answer from rank {} on {}: ", rank, group.host_of(rank))};
    // A restart without a silent host costs less than a long wait for it.
    if (environment_text(supervision::kWillRestartVariable))
      limit_silence(sockets_[side], longest_silence(group));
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
      const ssize_t bytes = recv(watched[side].fd, message.data(), message.size(), 0);
      const bool is_silent = bytes < 0 && errno != ECONNRESET;
      message.resize(std::max<ssize_t>(bytes, 0));
      watched[side].fd = -1;
      if (message == kLeaving) continue;
      PeerLoss loss = neighbours_[side];
      loss.cause += is_silent ? "its host is down or cut off" : "its process has ended";
      if (std::istringstream text(message); !message.empty())
        std::getline(text >> loss.rank >> std::ws, loss.cause);
      return announce(loss);
    }
  }
}

}  // namespace halay
