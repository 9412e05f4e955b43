#include "halay/graph/graph.h"

#include <algorithm>

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay {

namespace {

void require_sane_size(const Shape& shape) {
  double elements = 1;
  for (const std::int64_t extent : shape) elements *= static_cast<double>(extent);
  if (elements <= 0x1p34) return;
  throw InputError(
      fmt::format("a tensor of {} is beyond the limit of 2^34 elements", shape_text(shape)));
}

}  // namespace

Graph::Graph(std::string name, Shape sample, Objective objective)
    : name_(std::move(name)), objective_(objective) {
  if (sample.empty() || *std::min_element(sample.begin(), sample.end()) < 1) {
    throw InputError(fmt::format("model {}: an input cannot be {}", name_, shape_text(sample)));
  }
  nodes_.push_back({.name = "input", .spec = {.output = std::move(sample), .kind = ""}});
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
    require_sane_size(spec.output);
    for (const ParameterSpec& parameter : spec.parameters) require_sane_size(parameter.shape);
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
  if (!has_parameters) reject(nodes_.back().name, "the model ends here, and has nothing to train");
  for (std::size_t index = 0; index + 1 < nodes_.size(); ++index) {
    if (!used[index]) reject(nodes_[index].name, "nothing uses its output");
  }
  const Node& last = nodes_.back();
  if (objective_ == Objective::kNumber && last.spec.output != Shape{1}) {
    reject(last.name,
           fmt::format("the last layer must give 1 number, not {}", shape_text(last.spec.output)));
  }
  if (last.spec.output.size() != 1) {
    reject(last.name, fmt::format("the last layer must give one logit for each class, not {}",
                                  shape_text(last.spec.output)));
  }
}

std::vector<std::string> Graph::summary() const {
  std::size_t width = 5;
  for (const Node& node : nodes_) width = std::max(width, node.name.size());
  const auto line = [&](std::string_view name, std::string_view kind, std::string_view output,
                        std::string_view parameters) {
    std::string text =
        fmt::format("  {:<{}}  {:<12}  {:<12}  {:>10}", name, width, kind, output, parameters);
    return text.erase(text.find_last_not_of(' ') + 1);
  };
  std::vector<std::string> lines{line("layer", "type", "output", "parameters")};
  for (const Node& node : nodes_) {
    std::int64_t count = 0;
    for (const ParameterSpec& spec : node.spec.parameters)
      count += spec.statistic ? 0 : element_count(spec.shape);
    lines.push_back(line(node.name, node.spec.kind, shape_text(node.spec.output),
                         count > 0 ? std::to_string(count) : ""));
  }
  return lines;
}

void Graph::reject(const std::string& layer, const std::string& cause) const {
  throw LayerError(name_, layer, cause);
}

}  // namespace halay
