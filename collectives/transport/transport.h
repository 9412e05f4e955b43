#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace halay {

/// Non-blocking messages between the ranks of a group. Messages between two ranks arrive in the
/// order they were started. Nothing is buffered for certain: a send may stay unfinished until
/// its receive has started. Used by one thread at a time; failures throw CommunicationError.
class Transport {
 public:
  /// Each message in flight takes one lane, numbered from 0, until it has finished.
  static constexpr int kLanes = 16;

  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::string host_of(int rank) const = 0;

  virtual void start_send(int lane, int peer, std::span<const std::byte> bytes) = 0;
  /// The message must have exactly this size.
  virtual void start_receive(int lane, int peer, std::span<std::byte> bytes) = 0;

  /// Moves messages along, and says whether this lane's has finished, which frees the lane.
  virtual bool finished(int lane) = 0;

  /// Withdraws what it can of the messages in flight.
  virtual void cancel() noexcept = 0;
};

}  // namespace halay
