#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <vector>

#include "tests/conformance/reference_ops.h"

namespace halay::test::reference {
namespace {

double activate(ops::ActivationFunction function, double x) {
  if (function == ops::ActivationFunction::kSigmoid) return 1 / (1 + std::exp(-x));
  if (function == ops::ActivationFunction::kTanh) return std::tanh(x);
  if (function == ops::ActivationFunction::kSilu) return x / (1 + std::exp(-x));
  if (function == ops::ActivationFunction::kGelu)
    return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

/// One query of one head, with the places of its tensors.
class Query {
 public:
  Query(const ops::AttentionInputs& in, const Call& call, Index index)
      : in_(in),
        call_(call),
        step_(index % in.queries()),
        head_(index / in.queries() % in.heads),
        sample_(index / in.queries() / in.heads) {}

  /// Returns this query's head in a tensor that has a row for each query.
  double* own(const ops::Operand& tensor, Index column = 0) const {
    return at(tensor, step_, column + head_ * in_.head_size);
  }

  /// Returns the head that serves this query in a tensor that has a row for each key.
  double* shared(const ops::Operand& tensor, Index column, Index key) const {
    return at(tensor, key, column + head_ * in_.key_heads / in_.heads * in_.head_size);
  }

  std::vector<Index> visible_keys() const {
    std::vector<Index> keys;
    for (Index key = 0; key < in_.keys(); ++key) {
      if (in_.causal && key > call_.frame.position + step_) continue;
      if (!in_.mask.present() || call_[in_.mask][sample_ * in_.keys() + key] != 0)
        keys.push_back(key);
    }
    return keys;
  }

  double dot(const double* left, const double* right) const {
    return std::inner_product(left, left + in_.head_size, right, 0.0);
  }

  void add(double* sum, double factor, const double* term) const {
    for (Index i = 0; i < in_.head_size; ++i) sum[i] += factor * term[i];
  }

  double score(Index key) const {
    return in_.scale * dot(own(in_.query, in_.query_column), shared(in_.key, in_.key_column, key));
  }

  double dropout(Index key) const {
    const Index element = (head_ * in_.queries() + step_) * in_.keys() + key;
    return dropped(call_.frame, in_.dropout_stream, sample_, element, in_.dropout_rate)
               ? 0
               : 1 / (1.0 - in_.dropout_rate);
  }

 private:
  double* at(const ops::Operand& tensor, Index step, Index column) const {
    return call_[tensor] + (sample_ * tensor.shape[1] + step) * tensor.channels() + column;
  }

  const ops::AttentionInputs& in_;
  const Call& call_;
  Index step_, head_, sample_;
};

}  // namespace

void compute(const ops::LayerNorm& op, const Call& call) {
  const Index width = op.input.channels();
  const auto count = static_cast<double>(width);
  for (Index row = 0; row < op.inverse_deviation.elements(); ++row) {
    const double* input = call[op.input] + row * width;
    double mean = 0;
    if (op.mean.present())
      call[op.mean][row] = mean = std::accumulate(input, input + width, 0.0) / count;
    double variance = 0;
    for (Index i = 0; i < width; ++i) variance += (input[i] - mean) * (input[i] - mean) / count;
    const double inverse = call[op.inverse_deviation][row] = 1 / std::sqrt(variance + op.epsilon);
    for (Index i = 0; i < width; ++i) {
      call[op.output][row * width + i] = (input[i] - mean) * inverse * call[op.scale][i] +
                                         (op.shift.present() ? call[op.shift][i] : 0);
    }
  }
}

void compute(const ops::LayerNormGradient& op, const Call& call) {
  const Index width = op.input.channels();
  double* scale_gradient = call.result(op.scale_gradient, op.write);
  double* shift_gradient = call.result(op.shift_gradient, op.write);
  double* gradient = call.result(op.input_gradient);
  const double centring = op.mean.present() ? 1 : 0;
  for (Index row = 0; row < op.inverse_deviation.elements(); ++row) {
    const double inverse = call[op.inverse_deviation][row];
    const auto normal = [&](Index i) {
      return (call[op.input][row * width + i] - (op.mean.present() ? call[op.mean][row] : 0)) *
             inverse;
    };
    for (Index i = 0; i < width; ++i) {
      const double above = call[op.output_gradient][row * width + i];
      scale_gradient[i] += above * normal(i);
      if (shift_gradient != nullptr) shift_gradient[i] += above;
      for (Index j = 0; j < width; ++j) {
        const double jacobian =
            (i == j ? 1 : 0) - (centring + normal(i) * normal(j)) / static_cast<double>(width);
        gradient[row * width + j] += above * call[op.scale][i] * inverse * jacobian;
      }
    }
  }
}

void compute(const ops::Activation& op, const Call& call) {
  for (Index i = 0; i < op.input.elements(); ++i)
    call[op.output][i] =
        activate(op.function, call[op.input][i]) * (op.factor.present() ? call[op.factor][i] : 1);
}

void compute(const ops::ActivationGradient& op, const Call& call) {
  constexpr double kStep = 1e-5;
  for (Index i = 0; i < op.input.elements(); ++i) {
    const double x = call[op.input][i];
    const double above = call[op.output_gradient][i];
    const double slope =
        (activate(op.function, x + kStep) - activate(op.function, x - kStep)) / (2 * kStep);
    call[op.input_gradient][i] = above * slope * (op.factor.present() ? call[op.factor][i] : 1);
    if (op.factor.present()) call[op.factor_gradient][i] = above * activate(op.function, x);
  }
}

void compute(const ops::Rotary& op, const Call& call) {
  const Index half = std::ssize(op.frequencies);
  for (Index head = 0; head < op.input.elements(); head += 2 * half) {
    const Index position = call.frame.position + head / op.input.channels() % op.input.shape[1];
    for (Index i = 0; i < half; ++i) {
      const double angle =
          static_cast<double>(op.inverse ? -position : position) * op.frequencies[i];
      const auto turned = std::complex(call[op.input][head + i], call[op.input][head + half + i]) *
                          std::polar(1.0, angle);
      call[op.output][head + i] = turned.real();
      call[op.output][head + half + i] = turned.imag();
    }
  }
}

void compute(const ops::Attention& op, const Call& call) {
  const ops::AttentionInputs& in = op.inputs;
  call.result(op.output);
  for (Index index = 0; index < op.log_sum_exp.elements(); ++index) {
    const Query query(in, call, index);
    const std::vector<Index> keys = query.visible_keys();
    double sum = 0;
    for (const Index key : keys) sum += std::exp(query.score(key));
    call[op.log_sum_exp][index] = keys.empty() ? 0 : std::log(sum);
    for (const Index key : keys) {
      query.add(query.own(op.output), std::exp(query.score(key)) / sum * query.dropout(key),
                query.shared(in.value, in.value_column, key));
    }
  }
}

void compute(const ops::AttentionGradient& op, const Call& call) {
  const ops::AttentionInputs& in = op.inputs;
  for (Index index = 0; index < op.log_sum_exp.elements(); ++index) {
    const Query query(in, call, index);
    std::fill_n(query.own(op.query_gradient, in.query_column), in.head_size, 0.0);
    std::fill_n(query.shared(op.key_gradient, in.key_column, index % in.keys()), in.head_size, 0.0);
    std::fill_n(query.shared(op.value_gradient, in.value_column, index % in.keys()), in.head_size,
                0.0);
  }
  for (Index index = 0; index < op.log_sum_exp.elements(); ++index) {
    const Query query(in, call, index);
    const double* above = query.own(op.output_gradient);
    for (const Index key : query.visible_keys()) {
      const double probability = std::exp(query.score(key) - call[op.log_sum_exp][index]);
      const double by_probability =
          query.dot(above, query.shared(in.value, in.value_column, key)) * query.dropout(key);
      const double by_product =
          probability * (by_probability - query.dot(above, query.own(op.output))) * in.scale;
      query.add(query.shared(op.value_gradient, in.value_column, key),
                probability * query.dropout(key), above);
      query.add(query.shared(op.key_gradient, in.key_column, key), by_product,
                query.own(in.query, in.query_column));
      query.add(query.own(op.query_gradient, in.query_column), by_product,
                query.shared(in.key, in.key_column, key));
    }
  }
}

}  // namespace halay::test::reference
