#pragma once

#include <string>
#include <vector>

#include "core/graph/layer.h"

namespace halay {

/// A network as a directed acyclic graph of layers. The layer added last gives the logits, which
/// softmax cross-entropy scores. Mistakes throw an InputError that names the layer.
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
  Graph(std::string name, Shape sample);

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
  std::int64_t classes() const { return nodes_.back().spec.output.back(); }

 private:
  [[noreturn]] void reject(const std::string& layer, const std::string& cause) const;

  std::string name_;
  std::vector<Node> nodes_;
};

}  // namespace halay
