#pragma once

#include <set>

#include "halay/graph/graph.h"
#include "models/onnx/builder.h"

namespace halay::models::onnx {

/// A layer's output. halay keeps channels last, and ONNX's convolutions want them first, so a value
/// is transposed only where the next node needs the other layout.
struct Value {
  std::string name;
  /// The shape of one sample, with its channels last.
  Shape shape;
  bool has_channels_first = false;

  std::string channels_first(Builder& builder) const;
  std::string channels_last(Builder& builder) const;
};

/// What is needed to write one layer.
class LayerContext {
 public:
  /// `weights` are in PyTorch's layouts. `added` has those that the builder has already.
  LayerContext(Builder& graph_builder, const Graph& graph, const Graph::Node& graph_node,
               const NamedTensors& weights, std::set<std::string>& added)
      : builder(graph_builder), node(graph_node), graph_(graph), weights_(weights), added_(added) {}

  double number(const std::string& attribute) const {
    return node.spec.attributes.at(attribute).at(0);
  }
  std::int64_t integer(const std::string& attribute) const {
    return static_cast<std::int64_t>(number(attribute));
  }

  bool has(const std::string& parameter) const { return weights_.contains(owner_of(parameter)); }
  const Tensor& tensor(const std::string& parameter) const {
    return weights_.at(owner_of(parameter));
  }

  /// Returns the parameter as a constant, which tied layers share.
  std::string weight(const std::string& parameter);

  /// Returns `first`, and then the layer's weight, and its bias if it has one.
  Names with_weights(const std::string& first, const std::string& prefix = "");

  std::string input(std::size_t index = 0) { return inputs[index].channels_last(builder); }

  Builder& builder;
  const Graph::Node& node;
  std::vector<Value> inputs;

 private:
  std::string owner_of(const std::string& parameter) const;

  const Graph& graph_;
  const NamedTensors& weights_;
  std::set<std::string>& added_;
};

/// Adds all layers to `builder`, and returns the last one's output. Throws InputError for a layer
/// that is not built in.
Value add_layers(Builder& builder, const Graph& graph, const NamedTensors& weights,
                 const Value& input);

// These layers take steps x features, and are in sequence_layers.cpp.
std::string add_lstm(LayerContext& layer);
std::string add_attention(LayerContext& layer);
std::string add_rotary(LayerContext& layer);
std::string add_positions(LayerContext& layer);

}  // namespace halay::models::onnx
