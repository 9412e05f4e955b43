#include "halay/device/device.h"

#include "core/base/back_off.h"

namespace halay {

void Device::wait(const Event& event) const {
  const Stopwatch waiting;
  for (bool reached = false; !reached;) {
    reached = event.reached();
    // The guards also run once the event is reached, since an aborted collective lets the queue
    // continue with undefined data.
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
  // The queue is drained first, since a copy of pageable host memory may block inside the driver,
  // where no guard can end the wait.
  drain(Queue::kCompute);
  copy(from, to, Queue::kCompute);
  drain(Queue::kCompute);
}

}  // namespace halay
