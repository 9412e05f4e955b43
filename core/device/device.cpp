#include "core/device/device.h"

namespace halay {

void Device::wait(const Event& event) const {
  const Stopwatch waiting;
  while (!event.reached()) {
    if (wait_guard_) wait_guard_(waiting.elapsed());
    back_off(waiting.elapsed());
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
