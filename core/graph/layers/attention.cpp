#include <cmath>
#include <utility>

#include "core/graph/layers/common.h"
#include "halay/graph/transformer_layers.h"

namespace halay::layers {
namespace {

class Attention final : public Layer {
 public:
  explicit Attention(const AttentionOptions& options) : options_(options) {
    if (options_.key_heads == 0) options_.key_heads = options_.heads;
  }

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    require(!inputs.empty() && inputs.size() <= 4,
            fmt::format("takes 1 to 4 inputs, not {}", inputs.size()));
    require_rate(options_.dropout);
    require(
        options_.heads >= 1 && options_.key_heads >= 1 && options_.heads % options_.key_heads == 0,
        fmt::format("{} heads cannot share {} key heads evenly", options_.heads,
                    options_.key_heads));
    require_sequence(inputs[0]);
    const std::int64_t steps = inputs[0][0];
    const std::int64_t width = inputs[0][1];
    const std::int64_t heads = heads_in_first(inputs.size());
    require(width % heads == 0,
            fmt::format("a width of {} does not divide into {} heads", width, heads));
    const std::int64_t size = width / heads;
    require(size <= ops::kMostHeadSize,
            fmt::format("a head has at most {} values, not {}", ops::kMostHeadSize, size));
    if (!is_packed(inputs.size())) {
      const Shape keys{steps, options_.key_heads * size};
      require(inputs[1] == keys && inputs[2] == keys,
              fmt::format("needs keys and values of {}, not {} and {}", shape_text(keys),
                          shape_text(inputs[1]), shape_text(inputs[2])));
    }
    require(!has_mask(inputs.size()) || inputs.back() == Shape{steps},
            fmt::format("needs a padding mask of {}, not {}", steps, shape_text(inputs.back())));
    return {.output = {steps, options_.heads * size},
            .kind = "attention",
            .decodes = options_.causal && !has_mask(inputs.size()),
            .attributes = attributes_of<double>({{"heads", options_.heads},
                                                 {"key-heads", options_.key_heads},
                                                 {"causal", options_.causal},
                                                 {"scale", scale_for(size)}})};
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    ops::AttentionInputs inputs = inputs_of(call);
    if (has_mask(call.inputs.size()) && inputs.mask.type != DataType::kFloat32) {
      inputs.mask = sink.temporary(inputs.mask.shape);
      sink.emit(ops::Cast{.input = call.inputs.back(), .output = inputs.mask});
    }
    if (call.cache_steps > 0) {
      inputs.key = cached(inputs.key, std::exchange(inputs.key_column, 0), call, sink);
      inputs.value = cached(inputs.value, std::exchange(inputs.value_column, 0), call, sink);
    }
    ops::Operand output = sink.temporary(call.output_shape);
    call.saved = {sink.temporary({inputs.samples(), inputs.heads, inputs.queries()}), inputs.mask};
    sink.emit(ops::Attention{.inputs = inputs, .output = output, .log_sum_exp = call.saved[0]});
    return output;
  }

  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    ops::Operands gradients;
    for (const ops::Operand& input : call.inputs) gradients.push_back(sink.temporary(input.shape));
    if (has_mask(call.inputs.size())) sink.emit(ops::Fill{.output = gradients.back()});
    const bool packed = is_packed(call.inputs.size());
    ops::AttentionInputs inputs = inputs_of(call);
    inputs.mask = call.saved[1];
    sink.emit(ops::AttentionGradient{.inputs = inputs,
                                     .output = call.output,
                                     .log_sum_exp = call.saved[0],
                                     .output_gradient = call.output_gradient,
                                     .query_gradient = gradients[0],
                                     .key_gradient = gradients[packed ? 0 : 1],
                                     .value_gradient = gradients[packed ? 0 : 2]});
    return gradients;
  }

 private:
  static bool is_packed(std::size_t inputs) { return inputs <= 2; }
  static bool has_mask(std::size_t inputs) { return inputs % 2 == 0; }

  std::int64_t heads_in_first(std::size_t inputs) const {
    return options_.heads + (is_packed(inputs) ? 2 * options_.key_heads : 0);
  }

  double scale_for(std::int64_t head_size) const {
    return options_.scale != 0 ? options_.scale : 1 / std::sqrt(head_size);
  }

  std::int64_t head_size(const LayerCall& call) const {
    return call.inputs[0].channels() / heads_in_first(call.inputs.size());
  }

  ops::AttentionInputs inputs_of(const LayerCall& call) const {
    const bool packed = is_packed(call.inputs.size());
    const std::int64_t size = head_size(call);
    return {.query = call.inputs[0],
            .key = call.inputs[packed ? 0 : 1],
            .value = call.inputs[packed ? 0 : 2],
            .mask = has_mask(call.inputs.size()) ? call.inputs.back() : ops::Operand(),
            .key_column = packed ? options_.heads * size : 0,
            .value_column = packed ? (options_.heads + options_.key_heads) * size : 0,
            .heads = options_.heads,
            .key_heads = options_.key_heads,
            .head_size = size,
            .scale = static_cast<float>(scale_for(size)),
            .causal = options_.causal,
            .dropout_rate = call.dropout ? static_cast<float>(options_.dropout) : 0,
            .dropout_stream = call.random_stream};
  }

  /// Appends the heads that start at `column` to a cache, and returns that cache.
  ops::Operand cached(const ops::Operand& tensor, std::int64_t column, const LayerCall& call,
                      OpSink& sink) const {
    const std::int64_t width = options_.key_heads * head_size(call);
    ops::Operand cache = sink.cache({tensor.rows(), call.cache_steps, width});
    sink.emit(ops::CopyRows{.input = tensor,
                            .output = cache,
                            .samples = tensor.rows(),
                            .steps = tensor.shape[1],
                            .width = width,
                            .from = {column, tensor.row_elements(), tensor.channels()},
                            .to = {0, cache.row_elements(), width, width}});
    return cache;
  }

  AttentionOptions options_;
};

}  // namespace

LayerPointer attention(const AttentionOptions& options) {
  return std::make_shared<Attention>(options);
}

}  // namespace halay::layers
