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

/// A CPU or a GPU. Its calls queue work and may return before the work has run, so the memory that
/// they are given must stay untouched until then. Only one thread may drive a device.
class Device {
 public:
  virtual ~Device() = default;

  /// Describes the device for the log, as in "cpu (4 threads)".
  virtual std::string description() const = 0;

  /// Returns the kind of memory that this device's kernels work on.
  virtual Memory memory() const = 0;

  /// Returns zeroed memory for kernels.
  virtual Buffer allocate(std::int64_t elements, DataType type) = 0;
  /// Returns zeroed host memory that the device can copy to and from asynchronously. On a GPU it is
  /// pinned.
  virtual Buffer allocate_staging(std::int64_t elements, DataType type) = 0;

  /// Queues a copy between any two kinds of memory. Both views must have the same size in bytes.
  virtual void copy(BufferView from, BufferView to, Queue queue) = 0;
  /// Zeroes `view` on the compute queue.
  virtual void zero(BufferView view) = 0;

  virtual Kernel compile(const ops::Op& op) = 0;
  /// Returns a kernel whose bits do not depend on the device's thread count. It may be slower.
  virtual Kernel compile_for_any_threads(const ops::Op& op) { return compile(op); }
  virtual std::unique_ptr<Event> make_event() = 0;

  /// Blocks the host until `event` is reached.
  void wait(const Event& event) const;
  /// Blocks the host until all work on `queue` has run.
  void drain(Queue queue);
  /// Copies after all work now on the compute queue, and blocks until the copy is done. Host memory
  /// need not be pinned.
  void copy_now(BufferView from, BufferView to);

  /// A check that runs during and after each wait of the host. It throws if queued work has failed,
  /// such as a collective whose peer is lost.
  using WaitGuard = std::function<void()>;
  /// The NCCL communicator installs its guard with this. An empty guard removes that of `owner`.
  void set_wait_guard(const void* owner, WaitGuard guard);

 private:
  std::map<const void*, WaitGuard> wait_guards_;
};

}  // namespace halay
