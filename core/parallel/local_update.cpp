#include "core/parallel/local_update.h"

#include <limits>

#include "core/graph/model_impl.h"
#include "core/graph/step_graphs.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

/// A range of the arenas that one kernel updates.
struct DecayRun {
  Range range;
  bool decays = true;
};

/// Cuts the trained elements into as few runs as spare the right tensors from weight decay.
std::vector<DecayRun> decay_runs(const ParameterLayout& layout, const Optimizer& optimizer) {
  const std::int64_t end = layout.trained_elements();
  std::vector<DecayRun> runs;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.range.begin >= end) break;
    const bool decays = parameter.decays || !optimizer.has_weight_decay;
    if (!runs.empty() && runs.back().decays == decays) continue;
    if (!runs.empty()) runs.back().range.end = parameter.range.begin;
    runs.push_back({{parameter.range.begin, end}, decays});
  }
  return runs;
}

}  // namespace

LocalUpdate::LocalUpdate(const StrategyParts& parts, const ArenaView& gradients,
                         const Shards* shards)
    : shards_(shards),
      trained_elements_(layout_of(parts.model).trained_elements()),
      state_names_(parts.optimizer.state_names) {
  const Model& model = parts.model;
  const Optimizer& optimizer = parts.optimizer;
  Device& device = model.device();
  const auto slot_for = [&](BufferView values) {
    slots_.push_back(values.data);
    return ops::Operand{static_cast<int>(slots_.size() - 1), {values.elements}};
  };
  run_together(parts.group, [&] {
    while (state_.size() < state_names_.size()) {
      state_.push_back(device.allocate(
          shards != nullptr ? shards->owned_before(trained_elements_) : trained_elements_,
          DataType::kFloat32));
    }
  });

  const Clipper::Gradients clipped{gradients, shards, parts.group};
  ops::Operand factor;
  if (parts.options.clip_norm > 0) {
    clipper_.emplace(model, clipped, parts.options.clip_norm, !optimizer.scales_gradients);
    if (optimizer.scales_gradients) factor = slot_for(clipper_->factor());
  } else if (model.graph().is_transformer()) {
    clipper_.emplace(model, clipped, std::numeric_limits<double>::infinity(), false);
  }

  const ArenaView weights = parameters_of(model).weights();
  for (const auto& [run, decays] : decay_runs(layout_of(model), optimizer)) {
    for (const Range range : owned_parts(run, shards)) {
      UpdateOperands operands{.weights = slot_for(weights.slice(range)),
                              .gradients = slot_for(gradients.slice(range)),
                              .gradient_factor = factor,
                              .decays = decays};
      for (std::size_t index = 0; index < state_.size(); ++index)
        operands.state.push_back(slot_for(state_view(index).slice(range)));
      kernels_.push_back(
          keep_foreign_kernel_outside_graphs(device, optimizer.compile(device, operands)));
    }
  }
  for (const Range statistics : owned_parts({trained_elements_, gradients.elements}, shards)) {
    kernels_.push_back(
        device.compile(ops::MovingAverage{.values = slot_for(gradients.slice(statistics)),
                                          .average = slot_for(weights.slice(statistics)),
                                          .decay = 0.9}));
  }
}

void LocalUpdate::clip() const {
  if (clipper_) clipper_->run();
}

void LocalUpdate::apply(std::int64_t step, double learning_rate) const {
  const Frame frame{.slots = slots_, .step = step, .learning_rate = learning_rate};
  for (const Kernel& kernel : kernels_) kernel(frame);
}

void LocalUpdate::list_state(StateArena::Scope scope, std::vector<StateArena>& arenas) const {
  for (std::size_t index = 0; index < state_.size(); ++index)
    arenas.push_back({state_names_[index], state_view(index), scope});
}

}  // namespace halay
