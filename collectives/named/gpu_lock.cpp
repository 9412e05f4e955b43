#include "collectives/named/gpu_lock.h"

#include <array>

namespace halay::collectives {

std::unique_lock<std::mutex> lock_gpu(Communicator& group) {
  static auto* const mutex = new std::mutex;  // Threads may outlive static objects.
  std::unique_lock held(*mutex, std::try_to_lock);
  for (;;) {
    std::array<std::int32_t, 1> first_without{held ? group.size() : group.rank()};
    group.allreduce(view_of(first_without), ReduceOp::kMin);
    if (first_without[0] == group.size()) return held;
    // A group blocks on a rank's lock only while it holds just the locks of lower ranks, so two
    // groups cannot deadlock. Each pass of the loop gains at least one rank's lock.
    if (group.rank() > first_without[0] && held) held.unlock();
    if (group.rank() == first_without[0]) {
      const Excuse excuse(group);
      held.lock();
    }
    group.barrier();
    if (!held) (void)held.try_lock();
  }
}

}  // namespace halay::collectives
