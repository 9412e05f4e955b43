#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "halay/base/clock.h"
#include "halay/device/buffer.h"
#include "halay/device/event.h"
#include "halay/device/kernel.h"

namespace halay {

/// A place to compute. Calls queue work and may return before it has run; memory that they name
/// must stay untouched until it has. One thread drives a device.
class Device {
 public:
  virtual ~Device() = default;

  /// For the log: "cpu (4 threads)".
  virtual std::string description() const = 0;

  /// Where the tensors of its kernels lie.
  virtual Memory memory() const = 0;

  /// Zeroed memory for kernels.
  virtual Buffer allocate(std::int64_t elements, DataType type) = 0;
  /// Zeroed host memory that the device can copy to and from in the background.
  virtual Buffer allocate_staging(std::int64_t elements, DataType type) = 0;

  /// Between any two kinds of memory; both views have the same size in bytes.
  virtual void copy(BufferView from, BufferView to, Queue queue) = 0;
  /// On the compute queue.
  virtual void zero(BufferView view) = 0;

  virtual Kernel compile(const ops::Op& op) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  /// Blocks the host until `event` is reached.
  void wait(const Event& event) const;
  /// Blocks the host until all that `queue` holds has run.
  void drain(Queue queue);
  /// Copies after all compute so far, and blocks until done. Any host memory will do.
  void copy_now(BufferView from, BufferView to);

  /// Internal. Called during and after each wait of the host. It throws if queued work has failed,
  /// such as a collective whose peer is lost. An empty guard removes that of this `owner`.
  using WaitGuard = std::function<void()>;
  /// Internal.
  void set_wait_guard(const void* owner, WaitGuard guard);

 private:
  std::map<const void*, WaitGuard> wait_guards_;
};

}  // namespace halay
