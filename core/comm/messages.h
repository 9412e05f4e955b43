#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "halay/base/clock.h"

namespace halay {

/// Non-blocking messages between any two ranks of a group, of any size and in any number. Only one
/// thread at a time may use it. Failures throw CommunicationError.
class Messages {
 public:
  /// Identifies a transfer until it has finished.
  using Ticket = std::int64_t;

  virtual ~Messages() = default;

  /// Sends a short message that needs no receive. One rank's headers arrive in order.
  virtual void send_header(int peer, std::string header) = 0;
  /// Returns the sender and its header, if one has arrived.
  virtual std::optional<std::pair<int, std::string>> receive_header() = 0;

  /// A send matches the receive that has the same `number`.
  virtual Ticket start_send(int peer, std::int64_t number, std::span<const std::byte> bytes) = 0;
  virtual Ticket start_receive(int peer, std::int64_t number, std::span<std::byte> bytes) = 0;
  virtual bool finished(Ticket ticket) = 0;
  /// Cancels as many of the transfers as it can, before their buffers are freed.
  virtual void cancel() noexcept = 0;
};

/// A communicator whose ranks can also send each other messages.
class MessagingGroup {
 public:
  virtual ~MessagingGroup() = default;

  /// Returns null if the group's transport has no such messages. Collective.
  virtual std::unique_ptr<Messages> open_messages() = 0;
  virtual Seconds timeout() const = 0;
};

}  // namespace halay
