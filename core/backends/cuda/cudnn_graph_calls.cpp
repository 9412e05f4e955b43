#include "core/backends/cuda/cudnn_graph_calls.h"

#include <limits>
#include <utility>

#include "core/backends/cuda/libraries.h"

namespace halay::cuda {
namespace {

using Kind = GraphNode::Kind;
using Route = GraphBinding::Route;
using ops::Operand;

void refuse_if(bool condition, const char* reason) {
  if (condition) throw Unsupported(reason);
}

/// Describes N x H x W x C, or rows of C, with `channels` in place of C.
GraphTensor image(const Operand& operand, std::int64_t channels) {
  const Shape& shape = operand.shape;
  const std::int64_t height = shape.size() == 4 ? shape[1] : 1;
  const std::int64_t width = shape.size() == 4 ? shape[2] : 1;
  return {{operand.elements() / (height * width * operand.channels()), channels, height, width},
          {height * width * channels, 1, width * channels, channels},
          operand.type};
}

GraphTensor image(const Operand& operand) { return image(operand, operand.channels()); }

GraphTensor matrix(std::int64_t rows, std::int64_t columns, DataType type = DataType::kFloat32) {
  return {{rows, columns, 1, 1}, {columns, 1, columns, columns}, type};
}

/// Builds a call. Each method that returns an int adds a tensor, and returns its index.
class CallBuilder {
 public:
  int add(GraphTensor tensor, const Operand& operand, Route route = Route::kDirect,
          std::int64_t offset = 0) {
    refuse_if(element_count(tensor.dims) > std::numeric_limits<int>::max(),
              "a tensor has too many elements");
    call.bindings.push_back(
        {as_index(), operand, operand.present() ? route : Route::kDiscard, offset});
    call.graph.tensors.push_back(std::move(tensor));
    return call.bindings.back().tensor;
  }

  int whole(const Operand& operand) { return add(image(operand), operand); }

  /// Adds one value for each of `channels`. A graph can only replace its results.
  int per_channel(const Operand& operand, std::int64_t channels,
                  ops::Write write = ops::Write::kReplace) {
    return add(matrix(1, channels), operand,
               write == ops::Write::kAdd ? Route::kAddOut : Route::kDirect);
  }

  int virtual_like(GraphTensor tensor) {
    const int index = as_index();
    call.graph.tensors.push_back(
        {std::move(tensor.dims), std::move(tensor.strides), DataType::kFloat32, true});
    return index;
  }

  void node(GraphNode node) { call.graph.nodes.push_back(std::move(node)); }

  /// Applies a pointwise node to the last node's first output.
  void then(Kind kind, const std::vector<int>& others = {}) {
    const int input = call.graph.nodes.back().outputs[0];
    const int output = virtual_like(call.graph.tensors[input]);
    node({kind, {input}, {output}});
    for (const int other : others) call.graph.nodes.back().inputs.push_back(other);
  }

  /// Stores the last node's first output, which was virtual so far, in `operand`.
  void store(const Operand& operand, Route route = Route::kDirect) {
    const int index = call.graph.nodes.back().outputs[0];
    call.graph.tensors[index].type = operand.type;
    call.graph.tensors[index].is_virtual = false;
    call.bindings.push_back({index, operand, route});
  }

  GraphCall call;

 private:
  int as_index() const { return static_cast<int>(call.graph.tensors.size()); }
};

/// Adds the tensors of a convolution. cuDNN's engines for channels that are no multiple of 8 are
/// several times slower than a padded copy and a usual engine together.
struct ConvolutionBuilder : CallBuilder {
  static constexpr std::int64_t kChannelMultiple = 8;

  /// The graph's own window. With patches, it covers one pixel.
  ops::Window window;
  bool takes_patches = false;

  explicit ConvolutionBuilder(const ops::Window& given) : window(given) {}

  /// Where a copy is needed anyway, it pads to 16, for which Hopper has faster engines.
  static std::int64_t padded(std::int64_t channels) {
    if (channels % kChannelMultiple == 0) return channels;
    return round_up(channels, channels < kChannelMultiple ? kChannelMultiple : 16);
  }

  static GraphTensor aligned(const Operand& operand) {
    return image(operand, padded(operand.channels()));
  }

  int read(GraphTensor tensor, const Operand& operand) {
    const bool fits = element_count(tensor.dims) == operand.elements();
    return add(std::move(tensor), operand, fits ? Route::kDirect : Route::kCopyIn);
  }

  int read(const Operand& operand) { return read(aligned(operand), operand); }

  /// Padding would more than double the channels of a first layer. Its patches are copied instead,
  /// which makes it a matrix product.
  int input(const Operand& images, const Operand& output) {
    Operand patches = images;
    patches.shape = output.shape;
    patches.shape.back() = window.size * window.size * images.channels();
    GraphTensor tensor = aligned(patches);
    const std::int64_t bytes = element_count(tensor.dims) * bytes_per_element(tensor.type);
    takes_patches = 2 * images.channels() <= kChannelMultiple && bytes <= kCudnnWorkspaceLimitBytes;
    if (!takes_patches) return read(images);
    const int index = add(std::move(tensor), images, Route::kCopyPatches);
    call.bindings.back().window = std::exchange(window, {});
    return index;
  }

  /// Returns a weight or its gradient in the shape that suits the input, and the tensor for it.
  std::pair<Operand, GraphTensor> filters(const Operand& given) const {
    const std::int64_t count = given.shape[0];
    Operand own = takes_patches ? given.reshaped({count, 1, 1, given.elements() / count}) : given;
    GraphTensor tensor = aligned(own);
    tensor.dims[0] = padded(count);
    tensor.type = DataType::kBfloat16;
    return {std::move(own), std::move(tensor)};
  }

  int weight(const Operand& given) {
    auto [own, tensor] = filters(given);
    return read(std::move(tensor), own);
  }

  void product(Kind kind, int left, int right, int result) {
    node({kind, {left, right}, {result}, window.stride, window.padding});
  }

  /// A convolution's own output has the type of its factors, so only a further node can widen it.
  GraphCall finish(const Operand& result) {
    if (call.graph.nodes.size() == 1 && result.type != DataType::kBfloat16) then(Kind::kIdentity);
    store(result, result.channels() % kChannelMultiple == 0 ? Route::kDirect : Route::kCopyOut);
    return std::move(call);
  }
};

GraphCall call_for(const ops::Convolution& op, int /*capability*/) {
  ConvolutionBuilder graph(op.window);
  const int input = graph.input(op.input, op.output);
  const int weight = graph.weight(op.weight);
  graph.product(Kind::kConvolution, input, weight,
                graph.virtual_like(ConvolutionBuilder::aligned(op.output)));
  if (op.bias.present()) graph.then(Kind::kAdd, {graph.read(op.bias)});
  if (op.relu) graph.then(Kind::kRelu);
  return graph.finish(op.output);
}

GraphCall call_for(const ops::ConvolutionInputGradient& op, int /*capability*/) {
  ConvolutionBuilder graph(op.window);
  const int above = graph.read(op.output_gradient);
  const int weight = graph.weight(op.weight);
  graph.product(Kind::kInputGradient, above, weight,
                graph.virtual_like(ConvolutionBuilder::aligned(op.input_gradient)));
  if (op.gate.present())
    graph.then(Kind::kReluGradient, {graph.read(op.gate.reshaped(op.input_gradient.shape))});
  return graph.finish(op.input_gradient);
}

/// cuDNN rounds the gradient to bfloat16 once. Its engines that write float32 do not split the sum
/// over the pixels, so a small weight would occupy only a few multiprocessors.
GraphCall call_for(const ops::ConvolutionWeightGradient& op, int /*capability*/) {
  ConvolutionBuilder graph(op.window);
  const int above = graph.read(op.output_gradient);
  const int input = graph.input(op.input, op.output_gradient);
  auto [own, tensor] = graph.filters(op.weight_gradient);
  const ops::Window& window = graph.window;
  graph.call.is_matrix_product = window.size == 1 && window.stride == 1 && window.padding == 0;
  if (graph.call.is_matrix_product) tensor.type = DataType::kFloat32;
  const int gradient = graph.add(std::move(tensor), own,
                                 op.write == ops::Write::kAdd ? Route::kAddOut : Route::kCopyOut);
  graph.product(Kind::kWeightGradient, above, input, gradient);
  if (op.bias_gradient.present()) {
    const std::int64_t outputs = op.output_gradient.channels();
    const Shape pixels{op.output_gradient.elements() / outputs, outputs};
    graph.call.rest = ops::SumRows{op.output_gradient.reshaped(pixels), op.bias_gradient, op.write};
  }
  return std::move(graph.call);
}

template <class BatchNormOp>
void check_batch_norm(const BatchNormOp& op, const ops::Operands& like_input) {
  // cuDNN accepts mixed types, but then gives wrong values, and writes beyond a narrower tensor.
  for (const Operand& other : like_input)
    refuse_if(other.present() && other.type != op.input.type, "its tensors differ in type");
  refuse_if(op.sums.present(),
            "cuDNN cannot take the statistics of other ranks; see --no-sync-batch-norm");
  refuse_if(op.input.elements() == op.input.channels(), "there is only one value for each channel");
}

GraphCall call_for(const ops::BatchNorm& op, int /*capability*/) {
  check_batch_norm(op, {op.addend, op.output});
  CallBuilder graph;
  graph.node({.kind = Kind::kBatchNorm,
              .inputs = {graph.whole(op.input), graph.whole(op.scale), graph.whole(op.shift)},
              .outputs = {graph.virtual_like(image(op.input)), graph.whole(op.inverse_deviation),
                          graph.whole(op.mean)},
              .epsilon = static_cast<float>(op.epsilon)});
  if (op.addend.present()) graph.then(Kind::kAdd, {graph.whole(op.addend)});
  if (op.relu) graph.then(Kind::kRelu);
  graph.store(op.output);
  return std::move(graph.call);
}

GraphCall call_for(const ops::BatchNormGradient& op, int /*capability*/) {
  check_batch_norm(op, {op.output_gradient, op.input_gradient});
  const std::int64_t channels = op.input.channels();
  CallBuilder graph;
  graph.node(
      {Kind::kBatchNormGradient,
       {graph.whole(op.output_gradient), graph.whole(op.input), graph.whole(op.scale),
        graph.whole(op.inverse_deviation), graph.whole(op.mean)},
       {graph.whole(op.input_gradient), graph.per_channel(op.scale_gradient, channels, op.write),
        graph.per_channel(op.shift_gradient, channels, op.write)}});
  return std::move(graph.call);
}

/// Adds the tensors of a layer norm, whose input is a matrix to cuDNN.
struct RowsBuilder : CallBuilder {
  std::int64_t rows, width;

  explicit RowsBuilder(const Operand& input)
      : rows(input.elements() / input.channels()), width(input.channels()) {}

  int all(const Operand& operand) { return add(matrix(rows, width, operand.type), operand); }
  int per_row(const Operand& operand) { return add(matrix(rows, 1), operand); }
};

GraphCall call_for(const ops::LayerNorm& op, int /*capability*/) {
  RowsBuilder graph(op.input);
  GraphNode node{.kind = op.mean.present() ? Kind::kLayerNorm : Kind::kRmsNorm,
                 .inputs = {graph.all(op.input), graph.whole(op.scale)},
                 .outputs = {graph.all(op.output), graph.per_row(op.inverse_deviation)},
                 .epsilon = static_cast<float>(op.epsilon)};
  if (op.shift.present()) node.inputs.push_back(graph.whole(op.shift));
  if (op.mean.present()) node.outputs.push_back(graph.per_row(op.mean));
  graph.node(std::move(node));
  return std::move(graph.call);
}

GraphCall call_for(const ops::LayerNormGradient& op, int /*capability*/) {
  RowsBuilder graph(op.input);
  GraphNode node{
      op.mean.present() ? Kind::kLayerNormGradient : Kind::kRmsNormGradient,
      {graph.all(op.output_gradient), graph.all(op.input), graph.whole(op.scale),
       graph.per_row(op.inverse_deviation)},
      {graph.all(op.input_gradient), graph.per_channel(op.scale_gradient, graph.width, op.write)}};
  if (op.mean.present()) node.inputs.push_back(graph.per_row(op.mean));
  if (op.mean.present() || op.shift_gradient.present())
    node.outputs.push_back(graph.per_channel(op.shift_gradient, graph.width, op.write));
  graph.node(std::move(node));
  return std::move(graph.call);
}

class AttentionBuilder : public CallBuilder {
 public:
  explicit AttentionBuilder(const ops::AttentionInputs& in) : in_(in) {
    refuse_if(in.dropout_rate > 0, "cuDNN's dropout mask would depend on the count of ranks");
    refuse_if(in.mask.present(), "it has a padding mask");
    // Against a cache, the causal limit moves with Frame::position.
    refuse_if(in.queries() != in.keys(), "it decodes against a cache");
  }

  /// Adds the queries, keys and values, or their gradients.
  std::vector<int> triple(const Operand& query, const Operand& key, const Operand& value) {
    return {heads(query, in_.heads, in_.query_column), heads(key, in_.key_heads, in_.key_column),
            heads(value, in_.key_heads, in_.value_column)};
  }

  int heads(const Operand& operand, std::int64_t count, std::int64_t column = 0) {
    refuse_if(operand.type != DataType::kBfloat16, "one of its tensors is stored in float32");
    const std::int64_t steps = operand.shape[1];
    const std::int64_t row = operand.channels();
    const std::int64_t size = in_.head_size;
    return add({{in_.samples(), count, steps, size}, {steps * row, size, row, 1}, operand.type},
               operand, Route::kDirect, column);
  }

  /// cuDNN's softmax statistics are also the natural logarithm of the scaled scores' denominator.
  int log_sum_exp(const Operand& operand) {
    const std::int64_t steps = in_.queries();
    return add({{in_.samples(), in_.heads, steps, 1}, {in_.heads * steps, steps, 1, 1}}, operand);
  }

  GraphCall finish(Kind kind, std::vector<int> inputs, std::vector<int> outputs) {
    node({.kind = kind,
          .inputs = std::move(inputs),
          .outputs = std::move(outputs),
          .scale = in_.scale,
          .causal = in_.causal});
    return std::move(call);
  }

 private:
  const ops::AttentionInputs& in_;
};

GraphCall call_for(const ops::Attention& op, int /*capability*/) {
  const ops::AttentionInputs& in = op.inputs;
  AttentionBuilder graph(in);
  std::vector<int> inputs = graph.triple(in.query, in.key, in.value);
  return graph.finish(Kind::kAttention, std::move(inputs),
                      {graph.heads(op.output, in.heads), graph.log_sum_exp(op.log_sum_exp)});
}

GraphCall call_for(const ops::AttentionGradient& op, int capability) {
  const ops::AttentionInputs& in = op.inputs;
  AttentionBuilder graph(in);
  // Hopper's kernel fills the last tile of 128 keys with zeros, and fails to mask them if exactly
  // half are missing. The causal limit hides them anyway.
  refuse_if(capability / 10 == 9 && !in.causal && in.keys() % 128 == 64,
            "at this length, cuDNN gives NaN on Hopper if a query's scores are all below -88");
  std::vector<int> inputs = graph.triple(in.query, in.key, in.value);
  inputs.insert(inputs.end(),
                {graph.heads(op.output, in.heads), graph.heads(op.output_gradient, in.heads),
                 graph.log_sum_exp(op.log_sum_exp)});
  return graph.finish(Kind::kAttentionGradient, std::move(inputs),
                      graph.triple(op.query_gradient, op.key_gradient, op.value_gradient));
}

std::optional<GraphCall> call_for(const auto& /*op*/, int /*capability*/) { return {}; }

}  // namespace

std::optional<GraphCall> graph_call(const ops::Op& op, int capability) {
  if (!uses_bfloat16(op)) return {};
  return std::visit(
      [&](const auto& specific) -> std::optional<GraphCall> {
        return call_for(specific, capability);
      },
      op);
}

}  // namespace halay::cuda
