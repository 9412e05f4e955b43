#include "tests/conformance/reference.h"

#include <array>
#include <cmath>
#include <deque>

#include "core/base/random.h"
#include "core/device/bfloat16_rules.h"
#include "tests/conformance/reference_ops.h"

namespace halay::test::reference {

static void compute(const ops::MatrixProduct& op, const Call& call) {
  const Index rows = op.product.shape[0];
  const Index columns = op.product.shape[1];
  const Index depth = op.depth();
  const auto elements_of = [&](const ops::Operand& matrix) {
    return [values = call[matrix], width = matrix.shape[1]](Index row, Index column) {
      return values[row * width + column];
    };
  };
  const auto left = elements_of(op.left);
  const auto right = elements_of(op.right);
  double* product = call.result(op.product, op.write);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) {
      const Index group = op.transpose_left ? i * op.groups / rows : j * op.groups / columns;
      const Index own_column = op.transpose_left ? j : j % (columns / op.groups);
      const Index first_row = op.transpose_left ? 0 : group * op.right.shape[0] / op.groups;
      const Index first_column = op.transpose_left ? group * op.right.shape[1] / op.groups : 0;
      double sum = op.bias.present() ? call[op.bias][j] : 0;
      for (Index k = 0; k < depth; ++k) {
        sum += (op.transpose_left ? left(k, i) : left(i, group * depth + k)) *
               (op.transpose_right ? right(first_row + own_column, first_column + k)
                                   : right(first_row + k, first_column + own_column));
      }
      product[i * columns + j] += op.relu && sum < 0 ? 0 : sum;
    }
  }
  if (op.gelu.present())
    compute(ops::Activation{ops::ActivationFunction::kGeluTanh, op.product, {}, op.gelu}, call);
}

static void compute(const ops::SumRows& op, const Call& call) {
  double* sum = call.result(op.sum, op.write);
  for (Index i = 0; i < op.input.elements(); ++i) sum[i % op.sum.elements()] += call[op.input][i];
}

static void compute(const ops::Transpose& op, const Call& call) {
  const Index height = op.input.shape[1];
  const Index width = op.input.shape[2];
  for (Index i = 0; i < op.input.elements(); ++i) {
    const Index sample = i / (height * width);
    call[op.output][(sample * width + i % width) * height + i / width % height] = call[op.input][i];
  }
}

static void compute(const ops::Add& op, const Call& call) {
  for (Index i = 0; i < op.sum.elements(); ++i) {
    call[op.sum][i] = call[op.left][i] + call[op.right][i];
  }
}

static void compute(const ops::Relu& op, const Call& call) {
  for (Index i = 0; i < op.input.elements(); ++i) {
    call[op.output][i] = call[op.input][i] < 0 ? 0 : call[op.input][i];
  }
}

static void compute(const ops::ReluGradient& op, const Call& call) {
  for (Index i = 0; i < op.output.elements(); ++i) {
    const double above =
        call[op.output_gradient][i] + (op.addend.present() ? call[op.addend][i] : 0);
    call[op.input_gradient][i] = call[op.output][i] > 0 ? above : 0;
  }
}

/// The dropout mask is part of the op's definition, since every device must drop the same elements.
bool dropped(const Frame& frame, std::uint64_t stream, Index sample, Index element, float rate) {
  const auto mix = [](std::uint32_t bits) {
    bits = (bits ^ bits >> 16U) * 0x85EBCA6BU;
    bits = (bits ^ bits >> 13U) * 0xC2B2AE35U;
    return bits ^ bits >> 16U;
  };
  const std::uint64_t key = Random(frame.seed, RandomPurpose::kDropout)
                                .fork(frame.step)
                                .fork(stream)
                                .bits(frame.first_sample + sample);
  const std::uint32_t bits =
      mix(mix(static_cast<std::uint32_t>(key + element)) ^ static_cast<std::uint32_t>(key >> 32U));
  return (bits >> 8U) / 0x1p24 < rate;
}

static void compute(const ops::Dropout& op, const Call& call) {
  const Index width = op.output.row_elements();
  for (Index i = 0; i < op.output.elements(); ++i) {
    const bool gone = dropped(call.frame, op.stream, i / width, i % width, op.rate);
    call[op.output][i] = gone ? 0 : (op.input.present() ? call[op.input][i] : 1) / (1.0 - op.rate);
  }
}

static void compute(const ops::Cast& op, const Call& call) {
  for (Index i = 0; i < op.output.elements(); ++i) {
    const double value = call[op.input][i];
    const double id = value >= 0 && value < 0x1p31 ? std::trunc(value) : -1;
    call[op.output][i] = op.output.type == DataType::kInt32 ? id : static_cast<float>(value);
  }
}

static void compute(const ops::Fill& op, const Call& call) {
  std::fill_n(call[op.output], op.output.elements(), op.value);
}

static void compute(const ops::Arithmetic& op, const Call& call) {
  for (Index i = 0; i < op.result.elements(); ++i) {
    const double x = call[op.left][i];
    const double y = op.right.present() ? call[op.right][i] : op.constant;
    const std::array results{
        x + y,          x - y,          x * y,       x / y,
        std::min(x, y), std::max(x, y), std::abs(x), x == 0 ? 0 : std::copysign(1.0, x),
        std::exp(x),    std::log(x)};
    call[op.result][i] =
        std::isnan(x + y) ? NAN : results.at(static_cast<std::size_t>(op.function));
  }
}

static double weight_of(Index term, Index terms, const ops::Operand& weights, const Call& call) {
  return weights.present() ? call[weights][term * weights.elements() / terms] : 1;
}

static void compute(const ops::SquaredError& op, const Call& call) {
  double* gradient = call.result(op.outputs_gradient);
  for (Index i = 0; i < op.outputs.elements(); ++i) {
    const double weight = weight_of(i, op.outputs.elements(), op.weights, call);
    if (weight == 0) continue;
    const double error = call[op.outputs][i] - call[op.targets][i];
    call[op.totals][0] += weight * error * error;
    if (gradient != nullptr) gradient[i] = 2 * weight * error * call.frame.loss_scale;
  }
}

static void compute(const ops::ReduceLoss& op, const Call& call) {
  const Index terms = op.terms.elements();
  for (Index i = 0; i < terms; ++i) {
    if (const double weight = weight_of(i, terms, op.weights, call); weight != 0)
      call[op.totals][0] += weight * call[op.terms][i];
  }
  for (Index i = 0; op.gradient.present() && i < op.gradient.elements(); ++i) {
    const double weight = weight_of(i, op.gradient.elements(), op.weights, call);
    call[op.gradient][i] = weight == 0 ? 0 : call[op.gradient][i] * weight * call.frame.loss_scale;
  }
}

static void compute(const ops::FindNonFinite& op, const Call& call) {
  for (Index i = 0; i < op.values.elements(); ++i) {
    if (!std::isfinite(call[op.values][i]))
      call[op.first][0] = std::min(call[op.first][0], static_cast<double>(op.base + i));
  }
}

static void compute(const ops::MovingAverage& op, const Call& call) {
  for (Index i = 0; i < op.values.elements(); ++i) {
    call[op.average][i] = op.decay * call[op.average][i] + (1 - op.decay) * call[op.values][i];
  }
}

static void compute(const ops::SoftmaxCrossEntropy& op, const Call& call) {
  const Index classes = op.logits.shape[1];
  call.result(op.logits_gradient);
  for (Index row = 0; row < op.logits.rows(); ++row) {
    const double weight = weight_of(row, op.logits.rows(), op.weights, call);
    if (weight == 0) continue;
    const double* logits = call[op.logits] + row * classes;
    const auto label = static_cast<Index>(call[op.labels][row]);
    const double* largest = std::max_element(logits, logits + classes);
    double sum = 0;
    for (Index c = 0; c < classes; ++c) sum += std::exp(logits[c] - *largest);
    call[op.totals][1] += largest == logits + label ? 1 : 0;
    // The loss is a weighted sum of the plain cross-entropy with each class as the label.
    const double amount = op.smoothing.amount;
    const std::vector<float>& class_weights = op.smoothing.class_weights;
    const auto share_of_class = [&](Index c) {
      const double relative =
          class_weights.empty() ? 1 : double{class_weights[c]} / class_weights[label];
      return weight *
             ((c == label ? 1.0 - amount : 0) + amount * relative / static_cast<double>(classes));
    };
    double shares = 0;
    for (Index c = 0; c < classes; ++c) {
      shares += share_of_class(c);
      if (share_of_class(c) != 0)
        call[op.totals][0] += share_of_class(c) * (std::log(sum) + *largest - logits[c]);
    }
    for (Index c = 0; op.logits_gradient.present() && c < classes; ++c) {
      call[op.logits_gradient][row * classes + c] =
          (shares * std::exp(logits[c] - *largest) / sum - share_of_class(c)) *
          call.frame.loss_scale;
    }
  }
}

double to_bfloat16(double value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

void run(const ops::Op& op, const Tensors& tensors, const Frame& frame) {
  // Operands that are strided or rounded are replaced with dense copies.
  ops::Op dense = op;
  Tensors all = tensors;
  std::deque<std::vector<double>> copies;
  const auto element = [&](const ops::Operand& operand, Index i) -> double& {
    if (operand.stride == 0) return tensors.at(operand.slot)[i];
    const Index width = operand.row_elements();
    return tensors.at(operand.slot)[i / width * operand.stride + i % width];
  };
  const ops::Operands given = ops::operands_of(op);
  const ops::OperandFields fields = ops::fields_of(dense);
  const ops::OperandFields rounded = ops::rounded_inputs(dense);
  const auto is_rounded = [&](const ops::Operand* field) {
    return std::count(rounded.begin(), rounded.end(), field) > 0;
  };
  for (ops::Operand* field : fields) {
    if (field->stride == 0 && !is_rounded(field)) continue;
    std::vector<double>& copy = copies.emplace_back(field->elements());
    for (Index i = 0; i < std::ssize(copy); ++i)
      copy[i] = is_rounded(field) ? to_bfloat16(element(*field, i)) : element(*field, i);
    *field = {static_cast<int>(all.size()), field->shape, field->type};
    all.push_back(copy.data());
  }

  std::visit([&](const auto& specific) { compute(specific, Call{all, frame}); }, dense);

  for (std::size_t index = 0; index < fields.size(); ++index) {
    const bool narrow = given[index].type == DataType::kBfloat16;
    if (is_rounded(fields[index]) || (!narrow && given[index].stride == 0)) continue;
    for (Index i = 0; i < given[index].elements(); ++i) {
      const double value = all[fields[index]->slot][i];
      element(given[index], i) = narrow ? to_bfloat16(value) : value;
    }
  }
}

}  // namespace halay::test::reference
