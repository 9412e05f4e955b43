#include <cmath>

#include "tests/conformance/reference_ops.h"

namespace halay::test::reference {
namespace {

double value_or(const double* values, Index index, double otherwise) {
  return values == nullptr ? otherwise : values[index];
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// The four gates of one unit.
struct Gates {
  double& input;
  double& forget;
  double& candidate;
  double& output;
};

Gates gates_of(double* gates, Index index, Index hidden) {
  double* first = gates + index / hidden * 4 * hidden + index % hidden;
  return {first[0], first[hidden], first[2 * hidden], first[3 * hidden]};
}

}  // namespace

void compute(const ops::CopyRows& op, const Call& call) {
  for (Index i = 0; i < op.samples * op.steps * op.width; ++i) {
    const Index sample = i / op.width / op.steps;
    const auto at = [&](const ops::CopyRows::Places& places) {
      return places.offset + call.frame.position * places.per_position +
             sample * places.per_sample + i / op.width % op.steps * places.per_step + i % op.width;
    };
    double& result = call[op.output][at(op.to)];
    result = (op.write == ops::Write::kAdd ? result : 0) +
             call[op.input][at(op.from)] *
                 value_or(call[op.factor], sample * op.width + i % op.width, 1);
  }
}

void compute(const ops::Embed& op, const Call& call) {
  const Index width = op.table.channels();
  for (Index i = 0; i < op.output.elements(); ++i) {
    const auto id = static_cast<Index>(call[op.ids][i / width]);
    call[op.output][i] =
        id >= 0 && id < op.table.rows() ? call[op.table][id * width + i % width] : NAN;
  }
}

void compute(const ops::EmbedGradient& op, const Call& call) {
  const Index width = op.table_gradient.channels();
  double* table = call.result(op.table_gradient, op.write);
  for (Index i = 0; i < op.output_gradient.elements(); ++i) {
    const auto id = static_cast<Index>(call[op.ids][i / width]);
    if (id >= 0 && id < op.table_gradient.rows())
      table[id * width + i % width] += call[op.output_gradient][i];
  }
}

void compute(const ops::LstmCell& op, const Call& call) {
  for (Index i = 0; i < op.cell.elements(); ++i) {
    const Gates gates = gates_of(call[op.gates], i, op.cell.channels());
    for (double* gate : {&gates.input, &gates.forget, &gates.output}) *gate = sigmoid(*gate);
    gates.candidate = std::tanh(gates.candidate);
    call[op.cell][i] =
        gates.forget * value_or(call[op.previous_cell], i, 0) + gates.input * gates.candidate;
    call[op.hidden][i] = gates.output * std::tanh(call[op.cell][i]);
    if (op.carried.present()) call[op.carried][i] = call[op.hidden][i] * call[op.mask][i];
  }
}

void compute(const ops::LstmCellGradient& op, const Call& call) {
  for (Index i = 0; i < op.cell.elements(); ++i) {
    const Gates gates = gates_of(call[op.gates], i, op.cell.channels());
    const double hidden = value_or(call[op.hidden_gradient], i, 0) +
                          value_or(call[op.carried_gradient], i, 0) * value_or(call[op.mask], i, 1);
    const double squashed = std::tanh(call[op.cell][i]);
    const double cell = (op.carried_gradient.present() ? call[op.cell_gradient][i] : 0) +
                        hidden * gates.output * (1 - squashed * squashed);
    call[op.cell_gradient][i] = cell * gates.forget;
    const double input = gates.input;
    gates.input = cell * gates.candidate * input * (1 - input);
    gates.forget =
        cell * value_or(call[op.previous_cell], i, 0) * gates.forget * (1 - gates.forget);
    gates.candidate = cell * input * (1 - gates.candidate * gates.candidate);
    gates.output = hidden * squashed * gates.output * (1 - gates.output);
  }
}

}  // namespace halay::test::reference
