#include "core/graph/graph.h"

#include <algorithm>

#include "core/base/errors.h"
#include "core/base/text.h"

namespace halay {

Graph::Graph(std::string name, Shape sample) : name_(std::move(name)) {
  if (sample.empty() || *std::min_element(sample.begin(), sample.end()) < 1) {
    throw InputError(fmt::format("model {}: an input cannot be {}", name_, shape_text(sample)));
  }
  nodes_.push_back({.name = "input", .spec = {.output = std::move(sample)}});
}

Graph::Value Graph::add(std::string name, LayerPointer layer) {
  return add(std::move(name), std::move(layer), {Value{nodes_.size() - 1}});
}

Graph::Value Graph::add(std::string name, LayerPointer layer, std::vector<Value> inputs) {
  for (const Node& node : nodes_) {
    if (node.name == name) reject(name, "the name is taken");
  }
  std::vector<Shape> shapes;
  for (const Value input : inputs) {
    if (input.node >= nodes_.size()) reject(name, "an input belongs to another graph");
    shapes.push_back(nodes_[input.node].spec.output);
  }
  LayerSpec spec;
  try {
    spec = layer->describe(shapes);
  } catch (const InputError& error) {
    reject(name, error.what());
  }
  nodes_.push_back({std::move(name), std::move(layer), std::move(inputs), std::move(spec)});
  return {nodes_.size() - 1};
}

void Graph::check_complete() const {
  std::vector<bool> used(nodes_.size());
  bool has_parameters = false;
  for (const Node& node : nodes_) {
    for (const Value input : node.inputs) used[input.node] = true;
    has_parameters = has_parameters || !node.spec.parameters.empty();
  }
  if (!has_parameters) throw InputError(fmt::format("model {} has nothing to train", name_));
  for (std::size_t index = 0; index + 1 < nodes_.size(); ++index) {
    if (!used[index]) reject(nodes_[index].name, "nothing uses its output");
  }
  const Node& last = nodes_.back();
  if (last.spec.output.size() != 1) {
    reject(last.name, fmt::format("the last layer must give one logit for each class, not {}",
                                  shape_text(last.spec.output)));
  }
}

void Graph::reject(const std::string& layer, const std::string& cause) const {
  throw InputError(fmt::format("model {}, layer {}: {}", name_, layer, cause));
}

}  // namespace halay
