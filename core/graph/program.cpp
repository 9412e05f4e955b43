#include "core/graph/program.h"

#include <utility>

#include "core/base/trace.h"

namespace halay {

Program::Program(Plan plan, Device& device)
    : plan_(std::move(plan)), device_(device), addresses_(plan_.slots.size()) {
  for (const Plan::Step& step : plan_.steps) {
    const auto* op = std::get_if<ops::Op>(&step.action);
    kernels_.push_back(op != nullptr ? device.compile(*op) : Kernel());
  }
}

void Program::run(const Bases& bases, std::optional<Frame> frame, BackwardListener* listener,
                  bool last) {
  for (std::size_t index = 0; index < addresses_.size(); ++index) {
    const Plan::Slot& slot = plan_.slots[index];
    addresses_[index] = bases[static_cast<std::size_t>(slot.arena)] + slot.offset_bytes;
  }
  if (frame) frame->slots = addresses_;
  std::optional<trace::Span> span;
  if (listener != nullptr) span.emplace("forward");
  bool scored = false;
  for (std::size_t index = 0; index < kernels_.size(); ++index) {
    const Plan::Step& step = plan_.steps[index];
    if (frame && kernels_[index]) kernels_[index](*frame);
    if (listener == nullptr) continue;
    if (const auto* exchange = std::get_if<Plan::Exchange>(&step.action)) {
      const BufferView values = view_of(exchange->tensor, DataType::kFloat64);
      if (!frame) device_.zero(values);
      listener->on_exchange(values);
    }
    if (step.gradients_ready < 0) continue;
    if (!std::exchange(scored, true)) span.emplace("backward");
    if (last) listener->on_gradients_ready(step.gradients_ready);
  }
}

}  // namespace halay
