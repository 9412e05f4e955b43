#pragma once

#include <string>
#include <vector>

#include "halay/base/errors.h"
#include "halay/graph/layer.h"
#include "halay/graph/score.h"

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

/// A network as a directed acyclic graph of layers, whose last layer's output the objective scores.
/// Mistakes throw a LayerError.
class Graph {
 public:
  /// The input, or a layer's output.
  struct Value {
    std::size_t node = 0;
  };

  struct Node {
    std::string name;
    /// Null for node 0, which stands for the input.
    LayerPointer layer;
    std::vector<Value> inputs;
    LayerSpec spec;
  };

  /// `sample` is the shape of one input: height x width x channels for an image.
  Graph(std::string name, Shape sample, Objective objective = Objective::kClass);

  static Value input() { return {}; }

  /// Adds a layer on the previous one's output. Its tensors are saved as "<name>.weight" and so on.
  Value add(std::string name, LayerPointer layer);
  Value add(std::string name, LayerPointer layer, std::vector<Value> inputs);

  /// Throws unless the graph can be trained.
  void check_complete() const;

  const std::string& name() const { return name_; }
  /// Each node comes after its inputs.
  const std::vector<Node>& nodes() const { return nodes_; }
  const Shape& sample_shape() const { return nodes_.front().spec.output; }
  Objective objective() const { return objective_; }
  std::int64_t output_count() const { return nodes_.back().spec.output.back(); }

  /// A table of the layers, their shapes and their parameter counts, line by line.
  std::vector<std::string> summary() const;

 private:
  [[noreturn]] void reject(const std::string& layer, const std::string& cause) const;

  std::string name_;
  Objective objective_;
  std::vector<Node> nodes_;
};

}  // namespace halay
