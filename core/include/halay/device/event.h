#pragma once

#include <cstdint>

namespace halay {

/// A queue is like a CUDA stream: a device runs each queue in order, and different queues
/// concurrently.
enum class Queue : std::uint8_t { kCompute, kInput, kExchange };

/// Marks a point in one queue, which other queues and the host can wait for. It is like a CUDA
/// event.
class Event {
 public:
  virtual ~Event() = default;

  /// Places the event after all work now on `queue`.
  virtual void record(Queue queue) = 0;

  /// Makes later work on `queue` wait until the event, as last recorded, is reached. Returns at
  /// once.
  virtual void hold(Queue queue) const = 0;

  /// Returns whether all work before the event has run, or true if it was never recorded. Any
  /// thread may call it.
  virtual bool reached() const = 0;
};

}  // namespace halay
