#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "halay/base/clock.h"

namespace halay::collectives {

/// Non-blocking messages between any two ranks of the MPI job, of any size and in any number. Only
/// one thread at a time may use it. Failures throw CommunicationError.
class MpiMessages {
 public:
  /// Identifies a transfer until it has finished.
  using Ticket = std::int64_t;

  /// Collective over the whole job.
  explicit MpiMessages(Seconds timeout);
  MpiMessages(const MpiMessages&) = delete;
  MpiMessages& operator=(const MpiMessages&) = delete;
  ~MpiMessages();

  /// Sends a short message that needs no receive. One rank's headers arrive in order.
  void send_header(int peer, std::string header);
  /// Returns the sender and its header, if one has arrived.
  std::optional<std::pair<int, std::string>> receive_header();

  /// A send matches the receive that has the same `number`.
  Ticket start_send(int peer, std::int64_t number, std::span<const std::byte> bytes);
  Ticket start_receive(int peer, std::int64_t number, std::span<std::byte> bytes);
  bool finished(Ticket ticket);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halay::collectives
