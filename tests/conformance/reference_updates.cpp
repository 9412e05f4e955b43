#include <cmath>

#include "tests/conformance/reference_ops.h"

namespace halay::test::reference {
namespace {

template <class Op>
double scaled_gradient(const Op& op, const Call& call, Index i) {
  return call[op.gradients][i] * (op.gradient_factor.present() ? call[op.gradient_factor][0] : 1);
}

template <class Op>
double decayed_gradient(const Op& op, const Call& call, Index i) {
  return scaled_gradient(op, call, i) + op.weight_decay * call[op.weights][i];
}

template <class Op>
void descend(const Op& op, const Call& call, Index i, double direction) {
  if (double* velocity = call[op.velocity]) {
    direction = velocity[i] = op.momentum * velocity[i] + direction;
  }
  call[op.weights][i] -= call.frame.learning_rate * direction;
}

}  // namespace

void compute(const ops::SumSquares& op, const Call& call) {
  std::fill_n(call[op.sums], op.sums.elements(), 0.0);
  for (Index i = 0; i < op.values.elements(); ++i)
    call[op.sums][i / ops::SumSquares::kBlockElements] += call[op.values][i] * call[op.values][i];
}

void compute(const ops::ClipNorm& op, const Call& call) {
  double squares = 0;
  for (Index i = 0; i < op.sums.elements(); ++i) squares += call[op.sums][i];
  const double factor = std::min(1.0, op.max_norm / (std::sqrt(squares) + 1e-6));
  if (op.norm.present()) call[op.norm][0] = std::sqrt(squares);
  if (op.factor.present()) call[op.factor][0] = factor;
  for (Index i = 0; op.values.present() && i < op.values.elements(); ++i)
    call[op.values][i] *= factor;
}

void compute(const ops::SgdUpdate& op, const Call& call) {
  for (Index i = 0; i < op.weights.elements(); ++i) {
    descend(op, call, i, decayed_gradient(op, call, i));
  }
}

void compute(const ops::RmsPropUpdate& op, const Call& call) {
  for (Index i = 0; i < op.weights.elements(); ++i) {
    const double gradient = decayed_gradient(op, call, i);
    double& square = call[op.mean_square][i];
    square = op.decay * square + (1 - op.decay) * gradient * gradient;
    descend(op, call, i, gradient / (std::sqrt(square) + op.epsilon));
  }
}

void compute(const ops::AdamUpdate& op, const Call& call) {
  const double rate = call.frame.learning_rate;
  const auto step = static_cast<double>(call.frame.step);
  for (Index i = 0; i < op.weights.elements(); ++i) {
    const double gradient =
        op.decoupled ? scaled_gradient(op, call, i) : decayed_gradient(op, call, i);
    double& weight = call[op.weights][i];
    double& mean = call[op.mean][i];
    double& square = call[op.mean_square][i];
    if (op.decoupled) weight *= 1 - rate * op.weight_decay;
    mean = op.beta1 * mean + (1 - op.beta1) * gradient;
    square = op.beta2 * square + (1 - op.beta2) * gradient * gradient;
    weight -= rate * mean / (1 - std::pow(op.beta1, step)) /
              (std::sqrt(square / (1 - std::pow(op.beta2, step))) + op.epsilon);
  }
}

}  // namespace halay::test::reference
