#include "core/device/device.h"

namespace halay {

void Device::wait(const Event& event) const {
  const Stopwatch waiting;
  for (bool reached = false; !reached;) {
    reached = event.reached();
    // Also after the wait: an aborted collective lets the queue go on, with junk.
    if (wait_guard_) wait_guard_();
    if (!reached) back_off(waiting.elapsed());
  }
}

void Device::drain(Queue queue) {
  const std::unique_ptr<Event> end = make_event();
  end->record(queue);
  wait(*end);
}

void Device::copy_now(BufferView from, BufferView to) {
  // A copy of ordinary host memory may block inside the driver, where no guard can end the wait.
  drain(Queue::kCompute);
  copy(from, to, Queue::kCompute);
  drain(Queue::kCompute);
}

}  // namespace halay
