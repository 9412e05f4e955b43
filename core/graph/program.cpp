#include "core/graph/program.h"

#include <utility>

#include "core/base/trace.h"

namespace halay {

Program::Program(Plan plan, Device& device, Communicator* parts)
    : plan_(std::move(plan)), device_(device), parts_(parts), addresses_(plan_.slots.size()) {
  for (const Plan::Step& step : plan_.steps) {
    const auto* op = std::get_if<ops::Op>(&step.action);
    kernels_.push_back(op != nullptr ? device.compile(*op) : Kernel());
  }
}

void Program::run(const Bases& bases, std::optional<Frame> frame, BackwardListener* listener,
                  bool last) {
  for (std::size_t index = 0; index < addresses_.size(); ++index) {
    const Plan::Slot& slot = plan_.slots[index];
    std::byte* const base = bases[static_cast<std::size_t>(slot.arena) + slot.tensor];
    addresses_[index] = base != nullptr ? base + slot.offset_bytes : nullptr;
  }
  if (frame) frame->slots = addresses_;
  std::optional<trace::Span> span;
  if (listener != nullptr) span.emplace("forward");
  bool scored = false;
  for (std::size_t index = 0; index < kernels_.size(); ++index) {
    const Plan::Step& step = plan_.steps[index];
    if (frame && kernels_[index]) kernels_[index](*frame);
    if (const auto* collective = std::get_if<Plan::Exchange>(&step.action))
      exchange(*collective, frame.has_value(), listener);
    if (listener == nullptr || step.gradients_ready < 0) continue;
    if (!std::exchange(scored, true)) span.emplace("backward");
    if (last) listener->on_gradients_ready(step.gradients_ready);
  }
}

void Program::exchange(const Plan::Exchange& step, bool has_samples,
                       BackwardListener* listener) const {
  using Kind = Plan::Exchange::Kind;
  if (step.kind == Kind::kStartSumOverRanks) {
    const BufferView values = view_of(step.tensor, DataType::kFloat64);
    if (!has_samples) device_.zero(values);
    if (listener != nullptr) listener->on_sum_start(values);
  } else if (step.kind == Kind::kFinishSumOverRanks) {
    if (listener != nullptr) listener->on_sum_finish();
  } else if (has_samples) {  // All parts of a model have the same samples.
    const BufferView values = view_of(step.tensor, DataType::kFloat32);
    step.kind == Kind::kGatherParts ? parts_->allgather(values) : parts_->allreduce(values);
  }
}

}  // namespace halay
