#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "halay/base/errors.h"
#include "halay/base/tensor.h"
#include "halay/graph/layer.h"
#include "halay/graph/loss.h"

namespace halay {

/// A mistake in a graph, at one layer.
class LayerError : public InputError {
 public:
  LayerError(const std::string& model, const std::string& layer, const std::string& cause)
      : InputError("model " + model + ", layer " + layer + ": " + cause),
        layer_(layer),
        cause_(cause) {}

  const std::string& layer() const { return layer_; }
  const std::string& cause() const { return cause_; }

 private:
  std::string layer_;
  std::string cause_;
};

/// A network as a directed acyclic graph of layers, with a loss on the last layer's output.
/// Mistakes throw a LayerError.
class Graph {
 public:
  /// Refers to an input, or to a layer's output.
  struct Value {
    std::size_t node = 0;
  };

  struct Node {
    std::string name;
    /// This is null if the node is one of the graph's inputs.
    LayerPointer layer;
    std::vector<Value> inputs;
    LayerSpec spec;
  };

  /// Starts a graph with one float32 input, named "input". `sample` is its shape for one sample,
  /// which is height x width x channels for an image.
  Graph(std::string name, Shape sample, LossPointer loss = losses::cross_entropy());

  /// Starts a graph whose first input has another name, or is int32.
  Graph(std::string name, TensorSpec input, LossPointer loss = losses::cross_entropy());

  /// Returns the first input.
  static Value input() { return {}; }

  /// Adds a further input, which the model takes from each batch by its name.
  Value add_input(TensorSpec input);

  /// Adds a layer on whatever was added last. Its tensors are saved as "<name>.weight" and so on.
  Value add(std::string name, LayerPointer layer);
  Value add(std::string name, LayerPointer layer, std::vector<Value> inputs);

  /// Makes two parameters of one shape, such as "head.weight" and "embedding.weight", one tensor.
  /// It has the name and the initial values of the earlier layer's, and is saved once.
  void tie(const std::string& parameter, const std::string& other);

  /// Keeps the tensors that match any of these globs from changing. They get no gradient, no
  /// exchange and no optimizer state. A pattern that starts with "!" takes back what earlier ones
  /// have matched. A batch norm whose weight and bias are frozen normalises by its running
  /// statistics, and keeps them. Throws InputError if a pattern matches nothing, or if nothing is
  /// left to train.
  void freeze(const std::vector<std::string>& patterns);

  /// Makes training smooth the labels of a cross-entropy. Evaluations keep the plain loss.
  void smooth_labels(ops::LabelSmoothing smoothing) { smoothing_ = std::move(smoothing); }
  const ops::LabelSmoothing& label_smoothing() const { return smoothing_; }

  void set_loss(LossPointer loss) { loss_ = std::move(loss); }

  /// Throws unless the graph can be trained.
  void check_complete() const;

  const std::string& name() const { return name_; }
  /// Each node comes after its inputs.
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<TensorSpec>& inputs() const { return inputs_; }
  const Shape& sample_shape() const { return inputs_.front().shape; }
  const Shape& output_shape() const { return nodes_.back().spec.output; }
  /// Returns the extent of the output's last axis, which for a classifier counts the classes.
  std::int64_t output_count() const { return output_shape().back(); }
  const Loss& loss() const { return *loss_; }
  LossSpec loss_spec() const;
  /// Returns whether the graph has an attention layer. Weight decay then spares biases and norms.
  bool is_transformer() const;
  /// Maps each parameter that is tied to an earlier one to the name of that one.
  const std::map<std::string, std::string>& ties() const { return ties_; }

  /// Returns the lines of a table of the layers, their shapes and their parameter counts.
  std::vector<std::string> summary() const;

  /// Every Model of this graph starts with this metadata, and saves it with its weights.
  Metadata metadata;

 private:
  [[noreturn]] void reject(const std::string& layer, const std::string& cause) const;
  void require_free_name(const std::string& name) const;
  /// Returns the node and the description of the parameter called `name`.
  std::pair<std::size_t, ParameterSpec> find_parameter(const std::string& name) const;

  std::string name_;
  LossPointer loss_;
  ops::LabelSmoothing smoothing_;
  std::vector<TensorSpec> inputs_;
  std::vector<Node> nodes_;
  std::map<std::string, std::string> ties_;
};

}  // namespace halay
