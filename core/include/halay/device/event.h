#pragma once

#include <cstdint>

namespace halay {

/// A device runs each queue in order, and different queues side by side.
enum class Queue : std::uint8_t { kCompute, kInput, kExchange };

/// A mark in one queue, for other queues and the host to wait on.
class Event {
 public:
  virtual ~Event() = default;

  /// Moves the mark behind all that `queue` holds now.
  virtual void record(Queue queue) = 0;

  /// Holds back later work of `queue` until the mark, as it lies now, is reached. Returns at once.
  virtual void hold(Queue queue) const = 0;

  /// True also for an event that was never recorded. Any thread may ask.
  virtual bool reached() const = 0;
};

}  // namespace halay
