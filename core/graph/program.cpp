#include "core/graph/program.h"

namespace halay {

Program::Program(Plan plan, Device& device)
    : plan_(std::move(plan)), addresses_(plan_.slots.size()) {
  for (const Plan::Step& step : plan_.steps) kernels_.push_back(device.compile(step.op));
}

void Program::run(const Bases& bases, Frame frame, BackwardListener* listener) {
  for (std::size_t index = 0; index < addresses_.size(); ++index) {
    const Plan::Slot& slot = plan_.slots[index];
    addresses_[index] = bases[static_cast<std::size_t>(slot.arena)] + slot.offset_bytes;
  }
  frame.slots = addresses_;
  for (std::size_t index = 0; index < kernels_.size(); ++index) {
    kernels_[index](frame);
    const std::int64_t ready = plan_.steps[index].gradients_ready;
    if (listener != nullptr && ready >= 0) listener->on_gradients_ready(ready);
  }
}

}  // namespace halay
