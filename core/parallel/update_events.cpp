#include "core/parallel/update_events.h"

#include <algorithm>
#include <thread>

#include "halay/base/errors.h"

namespace halay {

UpdateEvents::UpdateEvents(Gpu& gpu) : gpu_(gpu) {
  for (Update& update : updates_) update = {gpu.make_event(), gpu.make_event()};
}

void UpdateEvents::record_start() {
  std::rotate(updates_.begin(), updates_.begin() + 1, updates_.end());
  updates_.back().step = 0;
  updates_.back().started->record(Queue::kCompute);
}

void UpdateEvents::record_end(std::int64_t step) {
  updates_.back().ended->record(Queue::kCompute);
  updates_.back().step = step;
}

WholeStep UpdateEvents::last_whole_step(std::int64_t steps,
                                        const std::vector<StateArena>& state) const {
  // The updates that still can run are given a moment to do so.
  constexpr Seconds kSettlingTime{0.1};
  std::this_thread::sleep_for(kSettlingTime);
  const Update* stuck = nullptr;
  for (const Update& update : updates_) {
    if (!update.started->reached()) {
      stuck = &update;
      break;
    }
    gpu_.wait(*update.ended);
  }

  WholeStep whole{stuck != nullptr ? stuck->step - 1 : steps};
  for (const StateArena& arena : state) {
    const auto read = [this, stuck, all = arena.values.values](Range range,
                                                               std::span<float> values) {
      gpu_.copy_past_queues(all.slice(range), view_of(values));
      if (stuck != nullptr && stuck->started->reached())
        throw Error("the GPU has gone on to another update");
    };
    whole.arenas.push_back({arena.name, arena.values.elements, read});
  }
  return whole;
}

}  // namespace halay
