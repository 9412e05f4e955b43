#pragma once

#include <memory>
#include <string>
#include <vector>

#include "halay/base/data_type.h"
#include "halay/base/range.h"
#include "halay/device/ops.h"

namespace halay {

/// A saved tensor, as a layer asks for it.
struct ParameterSpec {
  /// Within the layer: "weight".
  std::string name;
  /// As PyTorch and saved files have it.
  Shape shape;
  /// Initial values are uniform between minus this and this.
  float initial_bound = 0;
  /// These elements start as 1 instead.
  Range ones;
  /// Whether ops see the second axis moved to the end, as convolution wants its weights.
  bool channels_last = false;
  /// A statistic is not trained. In place of a gradient, backward writes this pass's share of the
  /// batch's value, and each step moves the statistic a tenth of the way to their sum.
  bool statistic = false;
  /// If set, PyTorch has a second term of this name. It is saved as zeros, and added on load.
  std::string second_term;
  /// Whether the layer can work with its outermost axis divided among ranks.
  bool divisible = false;
};

/// What a layer makes of inputs of given shapes. Shapes here are those of one sample.
struct LayerSpec {
  Shape output;
  std::vector<ParameterSpec> parameters;
  /// For the summary: "convolution".
  std::string kind = "own layer";
};

/// Where a layer puts its ops.
class OpSink {
 public:
  virtual ~OpSink() = default;
  /// A new tensor. Its memory is reused after the last op that names it.
  virtual ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) = 0;
  /// Some of a float32 tensor's outermost axis.
  virtual ops::Operand slice(const ops::Operand& tensor, Range rows) = 0;
  virtual void emit(ops::Op op) = 0;
  /// Replaces a float64 tensor with its sum over all ranks. Only while training.
  virtual void sum_over_ranks(const ops::Operand& tensor) = 0;
  /// For a split layer: replaces a tensor with its sum over the parts.
  virtual void sum_over_parts(const ops::Operand& tensor) = 0;
  /// For a split layer: each part has written its own row of `tensor`, and gets all of them.
  virtual void gather_parts(const ops::Operand& tensor) = 0;
};

/// One layer's operands for one batch. Shapes here start with the batch's rows.
struct LayerCall {
  ops::Operands inputs;
  ops::Operands parameters;
  Shape output_shape;
  bool training = false;
  bool dropout = false;
  /// Whether batch norm takes its statistics over all ranks.
  bool sync_batch_norm = false;
  /// Differs between the layers of a graph.
  std::uint64_t random_stream = 0;

  /// With more than one part, `parameters` have only this part's `share_of` their rows.
  std::int64_t parts = 1;
  std::int64_t part = 0;
  /// Whatever `forward` wants `backward` to have.
  mutable ops::Operands saved;

  // For the backward pass only.
  ops::Operand output;
  ops::Operand output_gradient;
  ops::Operands parameter_gradients;
  ops::Write write = ops::Write::kReplace;
  /// False when no parameter lies before this layer.
  bool needs_input_gradients = true;
};

/// A layer emits ops and computes nothing itself, so it is written once for all devices.
class Layer {
 public:
  virtual ~Layer() = default;

  /// Throws InputError if the inputs do not fit.
  virtual LayerSpec describe(const std::vector<Shape>& inputs) const = 0;

  /// Returns the output, which may be an input as it is.
  virtual ops::Operand forward(const LayerCall& call, OpSink& sink) const = 0;

  /// Writes every parameter's gradient. Returns a gradient for each input, if they are needed.
  virtual ops::Operands backward(const LayerCall& call, OpSink& sink) const = 0;
};

using LayerPointer = std::shared_ptr<const Layer>;

}  // namespace halay
