#include <cmath>

#include "models/onnx/layers.h"

namespace halay::models::onnx {
namespace {

using std::int64_t;

/// Appends a tensor of an LSTM, whose gates ONNX orders input, output, forget, candidate.
void append_gates(const Tensor& tensor, std::vector<float>& all) {
  const int64_t gate = std::ssize(tensor.values) / 4;
  for (const int64_t place : {0, 3, 1, 2})
    all.insert(all.end(), tensor.values.begin() + place * gate,
               tensor.values.begin() + (place + 1) * gate);
}

}  // namespace

std::string add_lstm(LayerContext& layer) {
  Builder& builder = layer.builder;
  const int64_t directions = layer.has("weight_ih_l0_reverse") ? 2 : 1;
  const int64_t hidden = layer.tensor("weight_hh_l0").shape[1];
  const auto stacked = [&](const Names& parameters, const Shape& shape) {
    std::vector<float> all;
    for (int64_t direction = 0; direction < directions; ++direction) {
      for (const std::string& name : parameters)
        append_gates(layer.tensor(name + (direction == 0 ? "_l0" : "_l0_reverse")), all);
    }
    return builder.constant(batched(directions, shape), all);
  };
  const Shape& output = layer.node.spec.output;
  const bool is_last_only = output.size() == 1;
  const Names results = builder.nodes(
      "LSTM",
      {builder.transpose(layer.input(), {1, 0, 2}),
       stacked({"weight_ih"}, {4 * hidden, layer.inputs[0].shape[1]}),
       stacked({"weight_hh"}, {4 * hidden, hidden}), stacked({"bias_ih", "bias_hh"}, {8 * hidden})},
      2, {{"hidden_size", hidden}, {"direction", directions == 2 ? "bidirectional" : "forward"}});
  return builder.reshape(is_last_only ? builder.transpose(results[1], {1, 0, 2})
                                      : builder.transpose(results[0], {2, 0, 1, 3}),
                         output);
}

std::string add_attention(LayerContext& layer) {
  Builder& builder = layer.builder;
  const Shape& output = layer.node.spec.output;
  const int64_t steps = output[0];
  const int64_t key_heads = layer.integer("key-heads");
  const int64_t size = output[1] / layer.integer("heads");
  const Names parts =
      layer.inputs.size() > 2
          ? Names{layer.input(0), layer.input(1), layer.input(2)}
          : builder.nodes(
                "Split",
                {layer.input(), builder.integers({output[1], key_heads * size, key_heads * size})},
                3, {{"axis", int64_t{-1}}});
  // The axes are the sample, the key head, the query heads that share it, the step and the value.
  const auto by_head = [&](const std::string& part, int64_t sharers, const Shape& axes) {
    return builder.transpose(builder.reshape(part, {steps, key_heads, sharers, size}), axes);
  };
  const std::string queries =
      by_head(parts[0], layer.integer("heads") / key_heads, {0, 2, 3, 1, 4});
  std::string scores = builder.node("MatMul", {queries, by_head(parts[1], 1, {0, 2, 3, 4, 1})});
  scores = builder.node("Mul", {scores, builder.scalar(layer.number("scale"))});

  std::string seen;
  if (layer.integer("causal") != 0)
    seen =
        builder.node("LessOrEqual", {builder.counting({1, steps}), builder.counting({steps, 1})});
  const bool has_mask = layer.inputs.size() % 2 == 0;
  if (has_mask) {
    const std::string mask = builder.cast(
        builder.reshape(layer.input(layer.inputs.size() - 1), {1, 1, 1, steps}), Type::kBool);
    seen = seen.empty() ? mask : builder.node("And", {seen, mask});
  }
  if (!seen.empty()) scores = builder.node("Where", {seen, scores, builder.scalar(-1e30)});
  std::string shares = builder.node("Softmax", {scores});
  // A query that sees no key gets zeros.
  if (has_mask) shares = builder.node("Where", {seen, shares, builder.scalar(0)});
  const std::string mixed = builder.node("MatMul", {shares, by_head(parts[2], 1, {0, 2, 3, 1, 4})});
  return builder.reshape(builder.transpose(mixed, {0, 3, 1, 2, 4}), output);
}

std::string add_rotary(LayerContext& layer) {
  Builder& builder = layer.builder;
  const Shape& output = layer.node.spec.output;
  const std::vector<double>& frequencies = layer.node.spec.attributes.at("frequencies");
  const int64_t half = std::ssize(frequencies);
  std::vector<float> cosines;
  std::vector<float> sines;
  for (int64_t step = 0; step < output[0]; ++step) {
    for (int64_t index = 0; index < 2 * half; ++index) {
      const double angle = static_cast<double>(step) * frequencies[index % half];
      cosines.push_back(static_cast<float>(std::cos(angle)));
      sines.push_back(static_cast<float>(index < half ? -std::sin(angle) : std::sin(angle)));
    }
  }
  const std::string heads =
      builder.reshape(layer.input(), {output[0], output[1] / (2 * half), 2 * half});
  const Names halves = builder.nodes("Split", {heads}, 2, {{"axis", int64_t{-1}}});
  const std::string swapped =
      builder.node("Concat", {halves[1], halves[0]}, {{"axis", int64_t{-1}}});
  const Shape table{output[0], 1, 2 * half};
  return builder.reshape(
      builder.node("Add", {builder.node("Mul", {heads, builder.constant(table, cosines)}),
                           builder.node("Mul", {swapped, builder.constant(table, sines)})}),
      output);
}

std::string add_positions(LayerContext& layer) {
  const Shape& output = layer.node.spec.output;
  return layer.builder.node(
      "Add",
      {layer.input(), layer.builder.constant(output, layer.tensor("weight").rows({0, output[0]}))});
}

}  // namespace halay::models::onnx
