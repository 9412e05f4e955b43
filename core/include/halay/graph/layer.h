#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "halay/base/data_type.h"
#include "halay/base/range.h"
#include "halay/device/ops.h"

namespace halay {

/// Describes a parameter that a layer needs.
struct ParameterSpec {
  /// The name within the layer, such as "weight".
  std::string name;
  /// The shape in PyTorch and in saved files.
  Shape shape;
  /// Initial values are uniform between minus this and this.
  float initial_bound = 0;
  /// These elements start as 1 instead.
  Range ones;
  /// Whether ops see the second axis moved to the end, as convolution wants its weights.
  bool channels_last = false;
  /// A statistic, such as a running mean, is not trained. In place of a gradient, backward writes
  /// this pass's contribution to the batch's value. Each step then moves the statistic a tenth of
  /// the way to that value.
  bool statistic = false;
  /// PyTorch may hold this parameter as the sum of two tensors, as it does an LSTM's bias. This
  /// names the second one, which halay saves as zeros and adds to the first when it loads.
  std::string second_term;
  /// Whether the layer can work with its outermost axis divided among ranks.
  bool divisible = false;
  /// If this is above 0, initial values are close to normal with this deviation, and not uniform.
  float initial_deviation = 0;
  /// `Graph::freeze` sets this.
  bool frozen = false;
};

/// A layer's output and parameters for given inputs. The shapes are those of one sample.
struct LayerSpec {
  Shape output;
  std::vector<ParameterSpec> parameters;
  /// The summary shows this as the layer's type, such as "convolution".
  std::string kind = "own layer";
  /// Whether the layer can take a sequence a few steps at a time, as decoding needs. No step of its
  /// output may then depend on a later one, and the layer keeps earlier ones in `OpSink::cache`.
  bool decodes = false;
  /// Whether `forward` is so quick that backward runs it again, and does not keep its output.
  bool recomputes = false;
  /// The options that an export needs and that the shapes do not show, such as "stride".
  std::map<std::string, std::vector<double>> attributes;
};

/// Collects the ops that layers and losses emit, and plans the memory of their tensors.
class OpSink {
 public:
  virtual ~OpSink() = default;
  /// Returns a new tensor. Its memory is reused after the last op that names it.
  virtual ops::Operand temporary(Shape shape, DataType type = DataType::kFloat32) = 0;
  /// Returns a view of some rows of a tensor's axis 0.
  virtual ops::Operand slice(const ops::Operand& tensor, Range rows) = 0;
  virtual void emit(ops::Op op) = 0;
  /// Returns a tensor that keeps its values from pass to pass. Call it only while decoding.
  virtual ops::Operand cache(Shape shape) = 0;
  /// Replaces a float64 tensor with its sum over all ranks. Call it only while training.
  virtual void sum_over_ranks(const ops::Operand& tensor) = 0;
  /// Replaces a tensor with its sum over the ranks that hold the parts of a split layer.
  virtual void sum_over_parts(const ops::Operand& tensor) = 0;
  /// Gives every part of a split layer all rows of `tensor`, of which each has written its own.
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
  /// Each layer of a graph has its own stream of random numbers.
  std::uint64_t random_stream = 0;
  /// While decoding, a sequence grows to at most this many steps. Otherwise this is 0.
  std::int64_t cache_steps = 0;

  /// If the layer is split into several parts, `parameters` hold only the rows that `share_of`
  /// gives this part.
  std::int64_t parts = 1;
  std::int64_t part = 0;
  /// Whether all the layer's parameters are frozen, and whether its statistics are. The gradient of
  /// a frozen parameter is scratch memory, which the layer need not write.
  bool frozen = false;
  bool frozen_statistics = false;

  /// `forward` can leave operands here for `backward`.
  mutable ops::Operands saved;

  // The fields below are set only for `backward`.
  ops::Operand output;
  ops::Operand output_gradient;
  ops::Operands parameter_gradients;
  ops::Write write = ops::Write::kReplace;
  /// This is false if no trained parameter lies before this layer.
  bool needs_input_gradients = true;
};

/// A layer emits ops and computes nothing itself, so it is written once for all devices.
class Layer {
 public:
  virtual ~Layer() = default;

  /// Throws InputError if the inputs do not fit.
  virtual LayerSpec describe(const std::vector<Shape>& inputs) const = 0;

  /// Returns the output, which may be one of the inputs unchanged.
  virtual ops::Operand forward(const LayerCall& call, OpSink& sink) const = 0;

  /// Writes every parameter's gradient. Returns a gradient for each input, if they are needed.
  virtual ops::Operands backward(const LayerCall& call, OpSink& sink) const = 0;
};

using LayerPointer = std::shared_ptr<const Layer>;

}  // namespace halay
