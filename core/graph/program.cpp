#include "core/graph/program.h"

#include <utility>

#include "core/base/peer_loss.h"
#include "core/base/trace.h"

namespace halay {

Program::Program(Plan plan, Device& device, ParameterStore& parameters, const ModelOptions& options)
    : plan_(std::move(plan)),
      device_(device),
      parameters_(parameters),
      parts_(options.split != nullptr ? &options.split->holders() : nullptr),
      addresses_(plan_.slots.size()) {
  for (const Plan::Step& step : plan_.steps) {
    Kernel& kernel = kernels_.emplace_back();
    if (const auto* op = std::get_if<ops::Op>(&step.action))
      kernel = options.slices > 0 ? device.compile_for_any_threads(*op) : device.compile(*op);
    std::int64_t& first = first_weights_.emplace_back(INT64_MAX);
    for (const ops::Operand& operand : step.operands()) {
      const Plan::Slot& slot = plan_.slots[operand.slot];
      if (slot.arena == Arena::kGradients)
        first_gradient_step_ = std::min(first_gradient_step_, kernels_.size() - 1);
      if (slot.arena == Arena::kWeights)
        first = std::min(first, slot.offset_bytes / bytes_per_element(DataType::kFloat32));
    }
  }
}

void Program::run(const Bases& bases, std::optional<Frame> frame, BackwardListener* listener) {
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
    // A launcher may leave the survivors less time to save than a pass takes.
    require_no_peer_loss();
    parameters_.await_weights(first_weights_[index]);
    if (listener != nullptr && index == first_gradient_step_) listener->on_gradient_arena_needed();
    if (frame && kernels_[index]) kernels_[index](*frame);
    if (const auto* collective = std::get_if<Plan::Exchange>(&step.action))
      exchange(*collective, frame.has_value(), listener);
    if (listener == nullptr || step.gradients_ready < 0) continue;
    if (!std::exchange(scored, true)) span.emplace("backward");
    listener->on_gradients_ready(step.gradients_ready);
  }
}

void Program::exchange(const Plan::Exchange& step, bool has_samples,
                       BackwardListener* listener) const {
  const BufferView values = view_of(step.tensor);
  switch (step.kind) {
    using enum Plan::Exchange::Kind;
    case kStartSumOverRanks:
      if (!has_samples) device_.zero(values);
      if (listener != nullptr) listener->on_sum_start(values);
      return;
    case kFinishSumOverRanks:
      if (listener != nullptr) listener->on_sum_finish();
      return;
    // All parts of a model have the same samples.
    case kSumOverParts:
      if (has_samples) parts_->allreduce(values);
      return;
    case kGatherParts:
      if (has_samples) parts_->allgather(values);
      return;
    case kStartGatherWeights:
      return parameters_.start_gather(step.block, values);
    case kFinishGatherWeights:
      return parameters_.finish_gather();
    case kStartReduceGradients:
      if (!has_samples) device_.zero(values);
      return parameters_.start_reduce(step.block, values);
    case kFinishReduceGradients:
      return parameters_.finish_reduce(step.block, values);
  }
}

}  // namespace halay
