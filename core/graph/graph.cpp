#include "halay/graph/graph.h"

#include <algorithm>
#include <set>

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

Graph::Graph(std::string name, Shape sample, LossPointer loss)
    : Graph(std::move(name), TensorSpec{TensorSpec::kInput, std::move(sample)}, std::move(loss)) {}

Graph::Graph(std::string name, TensorSpec input, LossPointer loss)
    : name_(std::move(name)), loss_(std::move(loss)) {
  add_input(std::move(input));
}

Graph::Value Graph::add_input(TensorSpec input) {
  if (input.shape.empty() || *std::min_element(input.shape.begin(), input.shape.end()) < 1)
    throw InputError(
        fmt::format("model {}: an input cannot be {}", name_, shape_text(input.shape)));
  if (input.type != DataType::kFloat32 && input.type != DataType::kInt32)
    reject(input.name, "an input is float32 or int32, and the data is cast to that");
  require_free_name(input.name);
  nodes_.push_back({.name = input.name, .spec = {.output = input.shape, .kind = ""}});
  inputs_.push_back(std::move(input));
  return {nodes_.size() - 1};
}

Graph::Value Graph::add(std::string name, LayerPointer layer) {
  return add(std::move(name), std::move(layer), {Value{nodes_.size() - 1}});
}

Graph::Value Graph::add(std::string name, LayerPointer layer, std::vector<Value> inputs) {
  require_free_name(name);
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

void Graph::tie(const std::string& parameter, const std::string& other) {
  const auto owner_of = [&](const std::string& name) {
    return ties_.contains(name) ? ties_.at(name) : name;
  };
  std::string owner = owner_of(other);
  std::string alias = owner_of(parameter);
  if (find_parameter(alias).first < find_parameter(owner).first) std::swap(alias, owner);
  const auto [node, spec] = find_parameter(alias);
  const ParameterSpec owners_spec = find_parameter(owner).second;
  const auto refuse = [&, layer = nodes_[node].name](const std::string& cause) {
    reject(layer, fmt::format("cannot tie {} to {}: {}", alias, owner, cause));
  };
  if (spec.shape != owners_spec.shape || spec.channels_last != owners_spec.channels_last)
    refuse(
        fmt::format("they are {} and {}", shape_text(spec.shape), shape_text(owners_spec.shape)));
  if (spec.statistic || owners_spec.statistic || !spec.second_term.empty() ||
      !owners_spec.second_term.empty())
    refuse("statistics and an LSTM's biases cannot be tied");
  if (alias == owner) return;

  std::map<std::string, std::string> ties = ties_;
  ties[alias] = owner;
  std::set<std::size_t> users{find_parameter(owner).first};
  for (auto& [name, target] : ties) {
    if (target == alias) target = owner;
    if (target == owner && !users.insert(find_parameter(name).first).second)
      refuse("one layer would use the tensor twice");
  }
  ties_ = std::move(ties);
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
  if (!nodes_.back().layer || output_shape().empty())
    reject(nodes_.back().name, "the model must end with a layer whose output has an axis");
  loss_spec();
}

LossSpec Graph::loss_spec() const {
  try {
    return loss_->describe(output_shape());
  } catch (const InputError& error) {
    reject(nodes_.back().name, error.what());
  }
}

bool Graph::is_transformer() const {
  return std::any_of(nodes_.begin(), nodes_.end(),
                     [](const Node& node) { return node.spec.kind == "attention"; });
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
      if (!spec.statistic && !ties_.contains(node.name + '.' + spec.name))
        count += element_count(spec.shape);
    lines.push_back(line(node.name, node.spec.kind, shape_text(node.spec.output),
                         count > 0 ? std::to_string(count) : ""));
  }
  return lines;
}

void Graph::require_free_name(const std::string& name) const {
  for (const Node& node : nodes_) {
    if (node.name == name) reject(name, "the name is taken");
  }
}

std::pair<std::size_t, ParameterSpec> Graph::find_parameter(const std::string& name) const {
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    for (const ParameterSpec& spec : nodes_[node].spec.parameters) {
      if (nodes_[node].name + '.' + spec.name == name) return {node, spec};
    }
  }
  reject(nodes_.back().name, "no layer so far has a parameter named " + name);
}

void Graph::reject(const std::string& layer, const std::string& cause) const {
  throw LayerError(name_, layer, cause);
}

}  // namespace halay
