#include "halay/optim/optimizers.h"

// State has PyTorch's names.
namespace halay {
namespace {

template <class Rule>
double weight_decay_of(const Rule& rule, const UpdateOperands& operands) {
  return operands.decays ? rule.weight_decay : 0;
}

template <class Rule>
ops::AdamUpdate adam_update(const Rule& rule, const UpdateOperands& operands, bool decoupled) {
  return {.weights = operands.weights,
          .gradients = operands.gradients,
          .mean = operands.state[0],
          .mean_square = operands.state[1],
          .beta1 = rule.beta1,
          .beta2 = rule.beta2,
          .epsilon = rule.epsilon,
          .weight_decay = weight_decay_of(rule, operands),
          .decoupled = decoupled,
          .gradient_factor = operands.gradient_factor};
}

}  // namespace

std::vector<std::string> Sgd::state_names() const {
  if (momentum == 0) return {};
  return {"momentum_buffer"};
}

Kernel Sgd::compile(Device& device, const UpdateOperands& operands) const {
  return device.compile(
      ops::SgdUpdate{.weights = operands.weights,
                     .gradients = operands.gradients,
                     .velocity = momentum == 0 ? ops::Operand() : operands.state[0],
                     .momentum = momentum,
                     .weight_decay = weight_decay_of(*this, operands),
                     .gradient_factor = operands.gradient_factor});
}

std::vector<std::string> RmsProp::state_names() const {
  if (momentum == 0) return {"square_avg"};
  return {"square_avg", "momentum_buffer"};
}

Kernel RmsProp::compile(Device& device, const UpdateOperands& operands) const {
  return device.compile(
      ops::RmsPropUpdate{.weights = operands.weights,
                         .gradients = operands.gradients,
                         .mean_square = operands.state[0],
                         .velocity = momentum == 0 ? ops::Operand() : operands.state[1],
                         .decay = decay,
                         .epsilon = epsilon,
                         .momentum = momentum,
                         .weight_decay = weight_decay_of(*this, operands),
                         .gradient_factor = operands.gradient_factor});
}

std::vector<std::string> Adam::state_names() { return {"exp_avg", "exp_avg_sq"}; }

Kernel Adam::compile(Device& device, const UpdateOperands& operands) const {
  return device.compile(adam_update(*this, operands, false));
}

Kernel AdamW::compile(Device& device, const UpdateOperands& operands) const {
  return device.compile(adam_update(*this, operands, true));
}

}  // namespace halay
