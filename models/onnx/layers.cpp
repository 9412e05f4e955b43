#include "models/onnx/layers.h"

#include <algorithm>
#include <map>
#include <numbers>
#include <set>

#include "core/base/text.h"

namespace halay::models::onnx {
namespace {

using std::int64_t;

Value as_output(const LayerContext& layer, std::string name, bool has_channels_first = false) {
  return {std::move(name), layer.node.spec.output, has_channels_first};
}

/// Returns the attributes of a window over all of the input's axes but its channels.
Attributes window_of(const LayerContext& layer) {
  const std::size_t axes = layer.inputs[0].shape.size() - 1;
  return {{"kernel_shape", Shape(axes, layer.integer("size"))},
          {"strides", Shape(axes, layer.integer("stride"))},
          {"pads", Shape(2 * axes, layer.integer("padding"))}};
}

Value convolve(LayerContext& layer, const std::string& op, const Attributes& attributes) {
  const Names inputs = layer.with_weights(layer.inputs[0].channels_first(layer.builder));
  return as_output(layer, layer.builder.node(op, inputs, attributes), true);
}

Value convolution(LayerContext& layer) { return convolve(layer, "Conv", window_of(layer)); }

Value convolution_1d(LayerContext& layer) {
  Attributes attributes = window_of(layer);
  attributes["dilations"] = Shape{layer.integer("dilation")};
  return convolve(layer, "Conv", attributes);
}

Value transposed_convolution(LayerContext& layer) {
  Attributes attributes = window_of(layer);
  attributes["output_padding"] = Shape(2, layer.integer("output-padding"));
  return convolve(layer, "ConvTranspose", attributes);
}

Value max_pool(LayerContext& layer) {
  return as_output(layer,
                   layer.builder.node("MaxPool", {layer.inputs[0].channels_first(layer.builder)},
                                      window_of(layer)),
                   true);
}

Value average_pool(LayerContext& layer) {
  Builder& builder = layer.builder;
  const std::string input = layer.inputs[0].channels_first(builder);
  if (layer.node.spec.attributes.empty())
    return as_output(layer, builder.node("Flatten", {builder.node("GlobalAveragePool", {input})}));
  Attributes attributes = window_of(layer);
  attributes["count_include_pad"] = int64_t{1};
  return as_output(layer, builder.node("AveragePool", {input}, attributes), true);
}

Value upsample(LayerContext& layer) {
  Builder& builder = layer.builder;
  const auto factor = static_cast<float>(layer.number("factor"));
  const Attributes nearest{{"mode", "nearest"},
                           {"coordinate_transformation_mode", "asymmetric"},
                           {"nearest_mode", "floor"}};
  return as_output(
      layer,
      builder.node("Resize",
                   {layer.inputs[0].channels_first(builder), "",
                    builder.constant<float>({4}, {1, 1, factor, factor})},
                   layer.integer("bilinear") != 0 ? Attributes{{"mode", "linear"}} : nearest),
      true);
}

Value batch_norm(LayerContext& layer) {
  Names inputs = layer.with_weights(layer.inputs[0].channels_first(layer.builder));
  inputs.insert(inputs.end(), {layer.weight("running_mean"), layer.weight("running_var")});
  return as_output(layer,
                   layer.builder.node("BatchNormalization", inputs,
                                      {{"epsilon", static_cast<float>(layer.number("epsilon"))}}),
                   true);
}

Value flatten(LayerContext& layer) {
  const Value& input = layer.inputs[0];
  return as_output(layer, layer.builder.node("Flatten", {input.shape.size() == 3
                                                             ? input.channels_first(layer.builder)
                                                             : layer.input()}));
}

Value dense(LayerContext& layer) {
  Builder& builder = layer.builder;
  const Shape& output = layer.node.spec.output;
  const auto multiply = [&](const std::string& rows) {
    return builder.node("Gemm", layer.with_weights(rows),
                        {{"transB", 1 - layer.integer("transposed")}});
  };
  const std::string input = layer.input();
  if (output.size() == 1) return as_output(layer, multiply(input));
  const std::string product = multiply(builder.reshape(input, {layer.inputs[0].shape.back()}));
  if (output.size() != 3) return as_output(layer, builder.reshape(product, output));
  // An image's size may be free, so it is taken from the input.
  const std::string pixels = builder.node("Shape", {input}, {{"end", int64_t{3}}});
  const std::string shape =
      builder.node("Concat", {pixels, builder.integers({output[2]})}, {{"axis", int64_t{0}}});
  return as_output(layer, builder.node("Reshape", {product, shape}));
}

/// Returns the layer's inputs in the layout of the first.
Names inputs_alike(LayerContext& layer) {
  Names names;
  for (const Value& input : layer.inputs)
    names.push_back(layer.inputs[0].has_channels_first ? input.channels_first(layer.builder)
                                                       : input.channels_last(layer.builder));
  return names;
}

Value add(LayerContext& layer) {
  return as_output(layer, layer.builder.node("Add", inputs_alike(layer)),
                   layer.inputs[0].has_channels_first);
}

Value concatenate(LayerContext& layer) {
  const bool is_first = layer.inputs[0].has_channels_first;
  return as_output(
      layer,
      layer.builder.node("Concat", inputs_alike(layer), {{"axis", int64_t{is_first ? 1 : -1}}}),
      is_first);
}

std::string gelu(Builder& builder, const std::string& x, bool is_approximate) {
  const auto times = [&](const std::string& value, double factor) {
    return builder.node("Mul", {value, builder.scalar(factor)});
  };
  std::string gate;
  if (is_approximate) {
    const std::string cube = builder.node("Mul", {builder.node("Mul", {x, x}), x});
    gate = builder.node("Tanh", {times(builder.node("Add", {x, times(cube, 0.044715)}),
                                       std::sqrt(2 / std::numbers::pi))});
  } else {
    gate = builder.node("Erf", {builder.node("Div", {x, builder.scalar(std::numbers::sqrt2)})});
  }
  return times(builder.node("Mul", {x, builder.node("Add", {gate, builder.scalar(1)})}), 0.5);
}

Value activation(LayerContext& layer) {
  Builder& builder = layer.builder;
  const Names inputs = inputs_alike(layer);
  const std::string& kind = layer.node.spec.kind;
  std::string value = kind == "gelu" ? gelu(builder, inputs[0], layer.integer("approximate") != 0)
                                     : builder.node(kind == "relu"   ? "Relu"
                                                    : kind == "tanh" ? "Tanh"
                                                                     : "Sigmoid",
                                                    {inputs[0]});
  if (kind == "silu") value = builder.node("Mul", {inputs[0], value});
  if (inputs.size() > 1) value = builder.node("Mul", {value, inputs[1]});
  return as_output(layer, value, layer.inputs[0].has_channels_first);
}

std::string layer_norm(LayerContext& layer) {
  return layer.builder.node("LayerNormalization", layer.with_weights(layer.input()),
                            {{"epsilon", static_cast<float>(layer.number("epsilon"))}});
}

std::string rms_norm(LayerContext& layer) {
  Builder& builder = layer.builder;
  const std::string x = layer.input();
  const std::string mean =
      builder.node("ReduceMean", {builder.node("Mul", {x, x})}, {{"axes", Shape{-1}}});
  const std::string root =
      builder.node("Sqrt", {builder.node("Add", {mean, builder.scalar(layer.number("epsilon"))})});
  return builder.node("Mul", {builder.node("Div", {x, root}), layer.weight("weight")});
}

std::string embedding(LayerContext& layer) {
  return layer.builder.node(
      "Gather", {layer.weight("weight"), layer.builder.cast(layer.input(), Type::kInt64)});
}

std::string patches(LayerContext& layer) {
  Builder& builder = layer.builder;
  const Shape& output = layer.node.spec.output;
  const std::string maps = builder.node(
      "Conv",
      layer.with_weights(layer.inputs[0].channels_first(builder), "patch_embeddings.projection."),
      window_of(layer));
  const std::string steps =
      builder.transpose(builder.reshape(maps, {output[1], output[0] - 1}), {0, 2, 1});
  // The class token is the same for all samples, so it joins the positions, over a step of zeros.
  std::vector<float> offsets = layer.tensor("position_embeddings").values;
  const std::vector<float>& token = layer.tensor("cls_token").values;
  std::transform(token.begin(), token.end(), offsets.begin(), offsets.begin(), std::plus());
  return builder.node("Add", {builder.node("Pad", {steps, builder.integers({0, 1, 0, 0, 0, 0})}),
                              builder.constant(output, offsets)});
}

std::string first_step(LayerContext& layer) {
  return layer.builder.node("Gather", {layer.input(), layer.builder.counting({})},
                            {{"axis", int64_t{1}}});
}

std::string reshape(LayerContext& layer) {
  return layer.builder.reshape(layer.input(), layer.node.spec.output);
}

Value dropout(LayerContext& layer) { return layer.inputs[0]; }

template <std::string (*Add)(LayerContext&)>
Value with_channels_last(LayerContext& layer) {
  return as_output(layer, Add(layer));
}

const std::map<std::string, Value (*)(LayerContext&)>& writers() {
  static const std::map<std::string, Value (*)(LayerContext&)> by_kind{
      {"add", add},
      {"attention", with_channels_last<add_attention>},
      {"average-pool", average_pool},
      {"batch-norm", batch_norm},
      {"concatenate", concatenate},
      {"conv-1d", convolution_1d},
      {"convolution", convolution},
      {"dense", dense},
      {"dropout", dropout},
      {"embedding", with_channels_last<embedding>},
      {"first-step", with_channels_last<first_step>},
      {"flatten", flatten},
      {"gelu", activation},
      {"layer-norm", with_channels_last<layer_norm>},
      {"lstm", with_channels_last<add_lstm>},
      {"max-pool", max_pool},
      {"patches", with_channels_last<patches>},
      {"positions", with_channels_last<add_positions>},
      {"relu", activation},
      {"reshape", with_channels_last<reshape>},
      {"rms-norm", with_channels_last<rms_norm>},
      {"rotary", with_channels_last<add_rotary>},
      {"sigmoid", activation},
      {"silu", activation},
      {"tanh", activation},
      {"transposed", transposed_convolution},
      {"upsample", upsample}};
  return by_kind;
}

/// Returns the axes of a batch, with those after the first rotated by `steps`.
Shape rotated_axes(const Shape& sample, int64_t steps) {
  Shape axes{0};
  for (int64_t axis = 0; axis < std::ssize(sample); ++axis)
    axes.push_back(1 + (axis + steps) % std::ssize(sample));
  return axes;
}

}  // namespace

std::string Value::channels_first(Builder& builder) const {
  return has_channels_first || shape.size() == 1
             ? name
             : builder.transpose(name, rotated_axes(shape, std::ssize(shape) - 1));
}

std::string Value::channels_last(Builder& builder) const {
  return !has_channels_first || shape.size() == 1 ? name
                                                  : builder.transpose(name, rotated_axes(shape, 1));
}

std::string LayerContext::owner_of(const std::string& parameter) const {
  const std::string name = node.name + '.' + parameter;
  return graph_.ties().contains(name) ? graph_.ties().at(name) : name;
}

std::string LayerContext::weight(const std::string& parameter) {
  std::string name = owner_of(parameter);
  if (added_.insert(name).second)
    builder.constant(tensor(parameter).shape, tensor(parameter).values, name);
  return name;
}

Names LayerContext::with_weights(const std::string& first, const std::string& prefix) {
  Names names{first, weight(prefix + "weight")};
  if (has(prefix + "bias")) names.push_back(weight(prefix + "bias"));
  return names;
}

Value add_layers(Builder& builder, const Graph& graph, const NamedTensors& weights,
                 const Value& input) {
  std::vector<Value> values{input};
  std::set<std::string> added;
  for (const Graph::Node& node : std::span(graph.nodes()).subspan(1)) {
    const auto writer = writers().find(node.spec.kind);
    if (writer == writers().end())
      throw LayerError(graph.name(), node.name, "only built-in layers can be exported");
    builder.set_scope(node.name);
    LayerContext layer(builder, graph, node, weights, added);
    for (const Graph::Value source : node.inputs) layer.inputs.push_back(values[source.node]);
    values.push_back(writer->second(layer));
  }
  return values.back();
}

}  // namespace halay::models::onnx
