#include "core/comm/socket_ring.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <random>

#include "core/base/text.h"
#include "core/base/wait_clock.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// A firewall may drop the connection in silence.
constexpr Seconds kConnectLimit{3};

using Secret = std::array<std::uint32_t, 4>;

/// How a rank can be reached. The port and the addresses are in network byte order.
struct Endpoint {
  Secret secret{};
  in_port_t port = 0;
  std::array<in_addr_t, 16> addresses{};
};

Descriptor open_socket() {
  return Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/// A host's name may resolve to loopback or to nothing, so all its addresses are tried.
void list_addresses(Endpoint& endpoint) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  std::size_t count = 0;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (count < endpoint.addresses.size() && each->ifa_addr != nullptr &&
        each->ifa_addr->sa_family == AF_INET &&
        (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
      endpoint.addresses[count++] = reinterpret_cast<sockaddr_in*>(each->ifa_addr)->sin_addr.s_addr;
  }
  freeifaddrs(first);
}

/// The endpoint has no address if the rank cannot listen.
Endpoint listen_on(const Descriptor& listener, bool for_own_host) {
  Endpoint endpoint;
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_addr = {htonl(for_own_host ? INADDR_LOOPBACK : INADDR_ANY)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), generic, &size) != 0)
    return endpoint;
  std::random_device source;
  std::generate(endpoint.secret.begin(), endpoint.secret.end(), std::ref(source));
  endpoint.port = address.sin_port;
  endpoint.addresses[0] = address.sin_addr.s_addr;
  if (!for_own_host) list_addresses(endpoint);
  return endpoint;
}

std::vector<Descriptor> start_connecting(const Endpoint& endpoint) {
  std::vector<Descriptor> sockets;
  for (const in_addr_t each : endpoint.addresses) {
    if (each == 0) continue;
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = endpoint.port, .sin_addr = {each}};
    Descriptor socket = open_socket();
    if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
        errno == EINPROGRESS)
      sockets.push_back(std::move(socket));
  }
  return sockets;
}

bool send_secret(const Descriptor& socket, const Secret& secret) {
  return send(socket.get(), secret.data(), sizeof secret, MSG_NOSIGNAL) > 0;
}

/// Takes the first of `sockets` on which the secret has arrived.
Descriptor take_with_secret(std::vector<Descriptor>& sockets, const Secret& secret) {
  for (Descriptor& socket : sockets) {
    if (Secret sent{}; recv(socket.get(), sent.data(), sizeof sent, 0) > 0 && sent == secret)
      return std::move(socket);
  }
  return Descriptor();
}

}  // namespace

std::array<Descriptor, 2> connect_socket_ring(Communicator& group) {
  const int rank = group.rank();
  const int previous = (rank + group.size() - 1) % group.size();
  const int next = (rank + 1) % group.size();
  const Descriptor listener = open_socket();
  std::vector<Endpoint> endpoints(group.size());
  endpoints[rank] = listen_on(listener, group.host_of(previous) == group.host_of(rank));
  group.allgather(view_of(std::as_writable_bytes(std::span(endpoints))));

  // The caller sends the listener's secret on each connection, and gets it back on one of them.
  std::vector<Descriptor> connecting = start_connecting(endpoints[next]);
  std::vector<Descriptor> called;
  std::vector<Descriptor> accepted;
  Descriptor to_previous;
  Descriptor to_next;
  for (WaitClock clock; !(to_previous && to_next) && clock.read() < kConnectLimit;
       poll(nullptr, 0, 1)) {
    for (Descriptor& socket : connecting) {
      if (socket && send_secret(socket, endpoints[next].secret))
        called.push_back(std::move(socket));
    }
    if (!to_next) to_next = take_with_secret(called, endpoints[next].secret);
    if (to_previous) continue;
    if (Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        socket)
      accepted.push_back(std::move(socket));
    to_previous = take_with_secret(accepted, endpoints[rank].secret);
    if (to_previous) send_secret(to_previous, endpoints[rank].secret);
  }

  // A caller that has given up would otherwise look like one that has died.
  if (group.gather_sizes({to_next ? 1 : 0})[previous] == 0) to_previous = Descriptor();
  warn_once(group, to_next ? ""
                           : fmt::format("{} cannot reach {} by TCP over IPv4, so a rank's death "
                                         "may cost the steps since the last checkpoint",
                                         group.host_of(rank), group.host_of(next)));
  return {std::move(to_previous), std::move(to_next)};
}

}  // namespace halay
