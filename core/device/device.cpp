#include "halay/device/device.h"

#include "core/base/back_off.h"

namespace halay {

void Device::wait(const Event& event) const {
  const Stopwatch waiting;
  for (bool reached = false; !reached;) {
    reached = event.reached();
    // Also after the wait: an aborted collective lets the queue go on, with junk.
    for (const auto& [owner, guard] : wait_guards_) guard();
    if (!reached) back_off(waiting.elapsed());
  }
}

void Device::set_wait_guard(const void* owner, WaitGuard guard) {
  wait_guards_.erase(owner);
  if (guard) wait_guards_.emplace(owner, std::move(guard));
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
