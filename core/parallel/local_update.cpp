#include "core/parallel/local_update.h"

#include "core/graph/model_impl.h"
#include "halay/comm/agreement.h"

namespace halay {

LocalUpdate::LocalUpdate(const Optimizer& optimizer, const Model& model, Communicator& group,
                         double clip_norm)
    : state_names_(optimizer.state_names) {
  Device& device = model.device();
  const auto slot_for = [&](BufferView arena) {
    slots_.push_back(arena.data);
    return ops::Operand{static_cast<int>(slots_.size() - 1), {arena.elements}};
  };
  const Range trained{0, layout_of(model).trained_elements()};
  UpdateOperands operands{slot_for(model.weights().slice(trained)),
                          slot_for(model.gradients().slice(trained))};
  run_together(group, [&] {
    while (state_.size() < state_names_.size()) {
      state_.push_back(device.allocate(trained.size(), DataType::kFloat32));
      operands.state.push_back(slot_for(state_.back().view()));
    }
  });
  if (clip_norm > 0) clipper_.emplace(model, clip_norm);

  kernels_.push_back(optimizer.compile(device, operands));
  if (const Range statistics{trained.end, layout_of(model).elements()}; !statistics.empty()) {
    kernels_.push_back(
        device.compile(ops::MovingAverage{.values = slot_for(model.gradients().slice(statistics)),
                                          .average = slot_for(model.weights().slice(statistics)),
                                          .decay = 0.9}));
  }
}

void LocalUpdate::apply(std::int64_t step, double learning_rate) const {
  if (clipper_) clipper_->clip();
  const Frame frame{.slots = slots_, .step = step, .learning_rate = learning_rate};
  for (const Kernel& kernel : kernels_) kernel(frame);
}

void LocalUpdate::list_state(StateArena::Scope scope, std::vector<StateArena>& arenas) const {
  for (std::size_t index = 0; index < state_.size(); ++index)
    arenas.push_back({state_names_[index], state_[index].view(), scope});
}

}  // namespace halay
